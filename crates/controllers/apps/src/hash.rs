//! The hash in a revision's name.

/// No vowels, so that no name spells a word.
const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";

/// For a StatefulSet's revision data this is Kubernetes' own hash: 32-bit FNV-1, in decimal, with the digits replaced.
pub(crate) fn of(content: &[u8], collision_count: Option<i32>) -> String {
    let count = collision_count.map(|count| count.to_string()).unwrap_or_default();
    let bytes = content.iter().copied().chain(count.bytes());
    let sum = bytes.fold(2_166_136_261_u32, |sum, byte| sum.wrapping_mul(16_777_619) ^ u32::from(byte));
    sum.to_string().bytes().map(|digit| char::from(ALPHABET[usize::from(digit) % ALPHABET.len()])).collect()
}
