use std::net::{Ipv4Addr, TcpListener, TcpStream};

use testbed::{Port, Process};

#[tokio::test]
async fn a_process_reports_its_exit_and_starts_again_with_a_fresh_log() {
    let process = Process::run("sh", ["-c", "trap 'echo bye >&2; exit 3' TERM; echo hello; sleep 600 & wait"]);
    process.until_logged("hello").await;
    assert_eq!(process.terminate().await.code(), Some(3));
    assert_eq!(process.log(), "hello\nbye\n");

    process.restart();
    process.until_logged("hello").await;
    process.assert_running();
    assert_eq!(process.log(), "hello\n");
}

#[tokio::test]
#[should_panic(expected = "sh ended (exit status: 2) without logging \"ready\"")]
async fn waiting_on_a_dead_process_fails_at_once() {
    Process::run("sh", ["-c", "exit 2"]).until_logged("ready").await;
}

#[test]
fn a_reserved_port_refuses_connections_until_a_server_takes_it() {
    let port = Port::reserve();
    let address = (Ipv4Addr::LOCALHOST, port.number());
    assert!(TcpStream::connect(address).is_err());
    let _server = TcpListener::bind(address).unwrap();
    assert!(TcpStream::connect(address).is_ok());
}

#[test]
fn no_port_is_reserved_twice() {
    // Ports picked and let go would almost surely repeat among this many.
    let ports: Vec<_> = (0..400).map(|_| Port::reserve()).collect();
    assert_eq!(ports.iter().map(Port::number).collect::<std::collections::HashSet<_>>().len(), ports.len());
}
