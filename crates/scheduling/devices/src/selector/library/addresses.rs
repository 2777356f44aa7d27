//! IP addresses and CIDR ranges.

use std::net::{IpAddr, Ipv4Addr};

use cel::ExecutionError;
use cel::common::types::Type;
use cel::common::value::CowVal;
use ipnet::IpNet;

use super::{Declared, Library, STRING};
use crate::selector::values::{Arguments, Opaque, boolean, failure, int, object, string};

const IP: &Type = IpAddr::TYPE;
const CIDR: &Type = IpNet::TYPE;

impl Opaque for IpAddr {
    const TYPE: &'static Type = &Type::new_unspecified_type("net.IP");
}

impl Opaque for IpNet {
    const TYPE: &'static Type = &Type::new_unspecified_type("net.CIDR");
}

pub(super) fn declare(library: &mut Library) -> Declared {
    library.function("ip", &[STRING], |a| object(ip(&a, 0)?))?;
    library.function("isIP", &[STRING], |a| boolean(ip(&a, 0).is_ok()))?;
    library.function("ip.isCanonical", &[STRING], |a| boolean(ip(&a, 0)?.to_string() == a.text(0)?))?;
    library.function("string", &[IP], |a| string(ip(&a, 0)?.to_string()))?;
    library.method(IP, "family", &[], |a| int(if ip(&a, 0)?.is_ipv4() { 4 } else { 6 }))?;
    library.method(IP, "isUnspecified", &[], |a| boolean(ip(&a, 0)?.is_unspecified()))?;
    library.method(IP, "isLoopback", &[], |a| boolean(ip(&a, 0)?.is_loopback()))?;
    library.method(IP, "isLinkLocalMulticast", &[], |a| boolean(is_link_local_multicast(ip(&a, 0)?)))?;
    library.method(IP, "isLinkLocalUnicast", &[], |a| boolean(is_link_local_unicast(ip(&a, 0)?)))?;
    library.method(IP, "isGlobalUnicast", &[], |a| boolean(is_global_unicast(ip(&a, 0)?)))?;

    library.function("cidr", &[STRING], |a| object(cidr(&a, 0)?))?;
    library.function("isCIDR", &[STRING], |a| boolean(cidr(&a, 0).is_ok()))?;
    library.function("string", &[CIDR], |a| string(cidr(&a, 0)?.to_string()))?;
    library.method(CIDR, "ip", &[], |a| object(cidr(&a, 0)?.addr()))?;
    library.method(CIDR, "masked", &[], |a| object(cidr(&a, 0)?.trunc()))?;
    library.method(CIDR, "prefixLength", &[], |a| int(cidr(&a, 0)?.prefix_len()))?;
    for parameter in [IP, STRING] {
        library.method(CIDR, "containsIP", &[parameter], |a| boolean(cidr(&a, 0)?.contains(&ip(&a, 1)?)))?;
    }
    for parameter in [CIDR, STRING] {
        library.method(CIDR, "containsCIDR", &[parameter], |a| boolean(cidr(&a, 0)?.contains(&cidr(&a, 1)?)))?;
    }
    Ok(())
}

/// An argument that is an address or spells one.
fn ip(arguments: &[CowVal], index: usize) -> Result<IpAddr, ExecutionError> {
    let Ok(text) = arguments.text(index) else { return arguments.object(index).copied() };
    parse_ip(text).ok_or_else(|| failure(format!("{text:?} is not a valid IP address")))
}

/// An argument that is a range or spells one.
fn cidr(arguments: &[CowVal], index: usize) -> Result<IpNet, ExecutionError> {
    let Ok(text) = arguments.text(index) else { return arguments.object(index).copied() };
    let range = text.split_once('/').and_then(|(address, length)| {
        let length = length.parse().ok().filter(|bits: &u8| bits.to_string() == length)?;
        IpNet::new(parse_ip(address)?, length).ok()
    });
    range.ok_or_else(|| failure(format!("{text:?} is not a valid CIDR range")))
}

/// Kubernetes refuses IPv4 addresses mapped into IPv6.
fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn is_global_unicast(address: IpAddr) -> bool {
    let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
    !(special || is_link_local_unicast(address) || address == Ipv4Addr::BROADCAST)
}
