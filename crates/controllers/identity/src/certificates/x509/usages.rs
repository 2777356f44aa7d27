//! What the words in `spec.usages` stand for (RFC 5280, 4.2.1.3 and 4.2.1.12).

/// In the order of their bits.
const KEY_USAGES: [&str; 9] = [
    "digital signature",
    "content commitment",
    "key encipherment",
    "data encipherment",
    "key agreement",
    "cert sign",
    "crl sign",
    "encipher only",
    "decipher only",
];

const PURPOSES: [(&str, &[u64]); 12] = [
    ("any", &[2, 5, 29, 37, 0]),
    ("server auth", &[1, 3, 6, 1, 5, 5, 7, 3, 1]),
    ("client auth", &[1, 3, 6, 1, 5, 5, 7, 3, 2]),
    ("code signing", &[1, 3, 6, 1, 5, 5, 7, 3, 3]),
    ("email protection", &[1, 3, 6, 1, 5, 5, 7, 3, 4]),
    ("ipsec end system", &[1, 3, 6, 1, 5, 5, 7, 3, 5]),
    ("ipsec tunnel", &[1, 3, 6, 1, 5, 5, 7, 3, 6]),
    ("ipsec user", &[1, 3, 6, 1, 5, 5, 7, 3, 7]),
    ("timestamping", &[1, 3, 6, 1, 5, 5, 7, 3, 8]),
    ("ocsp signing", &[1, 3, 6, 1, 5, 5, 7, 3, 9]),
    ("microsoft sgc", &[1, 3, 6, 1, 4, 1, 311, 10, 3, 3]),
    ("netscape sgc", &[2, 16, 840, 1, 113_730, 4, 1]),
];

#[derive(Debug)]
pub(crate) struct Usages {
    /// The first usage is the highest bit.
    pub(super) key: u16,
    /// The OIDs of the extended usages.
    pub(super) purposes: Vec<&'static [u64]>,
}

impl Usages {
    pub(crate) fn parse(words: &[String]) -> Result<Self, String> {
        let words = words.iter().map(|word| match word.as_str() {
            "signing" => "digital signature",
            "s/mime" => "email protection",
            word => word,
        });
        let is_known = |word: &&str| KEY_USAGES.contains(word) || PURPOSES.iter().any(|(known, _)| known == word);
        if let Some(unknown) = words.clone().find(|word| !is_known(word)) {
            return Err(format!("unrecognized usage values: [{unknown:?}]"));
        }
        let has = |wanted: &str| words.clone().any(|word| word == wanted);
        Ok(Self {
            key: KEY_USAGES.iter().enumerate().filter(|(_, word)| has(word)).map(|(bit, _)| 0x8000_u16 >> bit).sum(),
            purposes: PURPOSES.iter().filter(|(word, _)| has(word)).map(|(_, oid)| *oid).collect(),
        })
    }
}
