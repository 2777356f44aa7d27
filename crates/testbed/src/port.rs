use std::fmt;
use std::net::Ipv4Addr;

use tokio::net::TcpSocket;

/// A loopback port kept for a server that has yet to start, or is restarting.
///
/// It holds a socket that is bound but does not listen. Linux then hands the port to nobody who asks for a free one,
/// refuses connections to it, and still lets a server that sets `SO_REUSEADDR` listen there, as Go and tokio do.
pub struct Port {
    number: u16,
    _reservation: TcpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let reserve = || -> std::io::Result<Self> {
            let socket = TcpSocket::new_v4()?;
            socket.set_reuseaddr(true)?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            Ok(Self { number: socket.local_addr()?.port(), _reservation: socket })
        };
        reserve().expect("cannot reserve a loopback port")
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
