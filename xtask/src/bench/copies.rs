//! Copies of stored objects, with names, UIDs and addresses of their own.
//!
//! Each of those is replaced by text of the same length, so the protobuf around it stays valid without being decoded.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use anyhow::Result;
use regex::bytes::Regex;

/// A team's name, a UID, or the address of a Service or a pod.
const WORD: &str = r"(?-u)team-\d{4}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|10\.(96|\d{3})\.\d{3}\.\d{3}";
pub(super) const FIRST_SERVICE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 96, 100, 100);
/// How many octets have three digits.
const OCTETS: usize = 156;
/// The Service addresses that fit the testbed's range.
pub(super) const MAX_SERVICES: usize = OCTETS * OCTETS;

/// Part of the name of everything that is copied.
pub(super) fn team(index: usize) -> String {
    format!("team-{index:04}")
}

/// Counts on through the addresses of the same length, in the order of their text.
pub(super) fn address_after(first: Ipv4Addr, steps: usize) -> Ipv4Addr {
    let [a, b, c, d] = first.octets();
    let index = usize::from(c - 100) * OCTETS + usize::from(d - 100) + steps;
    let octet = |index: usize| 100 + (index % OCTETS) as u8;
    Ipv4Addr::new(a, b + (index / OCTETS / OCTETS) as u8, octet(index / OCTETS), octet(index))
}

/// A key or a value, with the offset of each word in it and that word's index.
struct Text(Vec<u8>, Vec<(usize, usize)>);

enum Word {
    Team(usize),
    Uid,
    Address(Ipv4Addr),
}

/// The keys and values of team 0.
pub(super) struct Original {
    pairs: Vec<[Text; 2]>,
    words: Vec<Word>,
}

impl Original {
    pub(super) fn new(stored: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Self> {
        let (pattern, mut found) = (Regex::new(WORD)?, HashMap::new());
        let mut words = Vec::new();
        let mut scan = |bytes: Vec<u8>| {
            let places = pattern.find_iter(&bytes).map(|place| {
                let index = found.entry(place.as_bytes().to_vec()).or_insert_with_key(|word| {
                    let word = String::from_utf8_lossy(word);
                    let team = word.strip_prefix("team-").and_then(|index| index.parse().ok());
                    words.push(team.map(Word::Team).or(word.parse().ok().map(Word::Address)).unwrap_or(Word::Uid));
                    words.len() - 1
                });
                (place.start(), *index)
            });
            let places = places.collect();
            Text(bytes, places)
        };
        let pairs = stored.into_iter().map(|(key, value)| [key.into_bytes(), value].map(&mut scan)).collect();
        Ok(Self { pairs, words })
    }

    /// The keys and values of one of `teams`. Where the original names a later team, so does the copy. The original's
    /// Services must have consecutive addresses, and so must its pods.
    pub(super) fn copy(&self, index: usize, teams: usize) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        let is_service = |address: &Ipv4Addr| address.octets()[1] == FIRST_SERVICE_ADDRESS.octets()[1];
        let addresses = self.words.iter().filter_map(|word| if let Word::Address(it) = word { Some(it) } else { None });
        let (services, pods): (Vec<Ipv4Addr>, _) = addresses.copied().partition(is_service);
        let words = Vec::from_iter(self.words.iter().map(|word| match word {
            Word::Team(original) => team((original + index) % teams),
            Word::Uid => random_uid(),
            Word::Address(original) => {
                let used = if is_service(original) { services.len() } else { pods.len() };
                address_after(*original, index * used).to_string()
            }
        }));
        let fill = move |Text(bytes, places): &Text| {
            let mut bytes = bytes.clone();
            for &(offset, word) in places {
                bytes[offset..][..words[word].len()].copy_from_slice(words[word].as_bytes());
            }
            bytes
        };
        self.pairs.iter().map(move |[key, value]| (fill(key), fill(value)))
    }
}

fn random_uid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_has_its_own_names_and_addresses_and_keeps_its_references() -> Result<()> {
        const UID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";
        let stored = [
            ("/services/team-0000/web", format!("{UID} 10.96.100.100")),
            ("/pods/team-0000/a", format!("{UID} 10.128.255.254 team-0000-n1")),
            ("/pods/team-0000/b", format!("{UID} 10.128.255.255 team-0001-n1")),
        ];
        let original = Original::new(stored.map(|(key, value)| (key.to_owned(), value.into_bytes())))?;
        let lines = original.copy(2, 3).map(|(key, value)| String::from_utf8([key, value].join(&b' ')));
        let lines = lines.collect::<Result<Vec<_>, _>>()?;
        let uid = lines[0].split(' ').nth(1).unwrap_or(UID);
        assert_ne!(uid, UID);
        let expected = [
            format!("/services/team-0002/web {uid} 10.96.100.102"),
            format!("/pods/team-0002/a {uid} 10.129.100.102 team-0002-n1"),
            format!("/pods/team-0002/b {uid} 10.129.100.103 team-0000-n1"),
        ];
        assert_eq!(lines, expected);
        Ok(())
    }
}
