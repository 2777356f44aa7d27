//! Objects' JSON, compressed in blocks. Neighbours are much alike, so a pod takes a few hundred bytes.

use std::sync::{Mutex, PoisonError};

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};

/// As far back as LZ4 can refer.
const BLOCK: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Blocks {
    sealed: Vec<Box<[u8]>>,
    /// The next block, which is not full yet.
    open: Vec<u8>,
    /// The sealed block that was read last, with its number.
    unpacked: Mutex<Option<(u32, Vec<u8>)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Extent {
    block: u32,
    start: u32,
    end: u32,
}

impl Blocks {
    /// No object comes near 4 GiB.
    pub(super) fn push(&mut self, bytes: &[u8]) -> Extent {
        if self.open.len() >= BLOCK {
            // A copy, since shrinking the compressor's buffer would leave a hole in the heap for each block.
            self.sealed.push(compress_prepend_size(&self.open).as_slice().into());
            self.open.clear();
        }
        let start = self.open.len() as u32;
        self.open.extend_from_slice(bytes);
        Extent { block: self.sealed.len() as u32, start, end: self.open.len() as u32 }
    }

    pub(super) fn get(&self, Extent { block, start, end }: Extent) -> Vec<u8> {
        let part = |bytes: &[u8]| bytes.get(start as usize..end as usize).unwrap_or_default().to_vec();
        let Some(sealed) = self.sealed.get(block as usize) else { return part(&self.open) };
        let mut unpacked = self.unpacked.lock().unwrap_or_else(PoisonError::into_inner);
        unpacked.take_if(|(number, _)| *number != block);
        let unpack = || (block, decompress_size_prepended(sealed).unwrap_or_default());
        part(&unpacked.get_or_insert_with(unpack).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_pushed_comes_back_in_any_order() {
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), Blocks::default());
        let texts = (0..200).map(|n| format!("{n},").repeat(random.usize(..if n == 9 { 99_000 } else { 900 })));
        let mut stored: Vec<_> = texts.map(|text| (blocks.push(text.as_bytes()), text)).collect();
        random.shuffle(&mut stored);
        assert!(blocks.sealed.len() > 2 && stored.iter().all(|(extent, text)| blocks.get(*extent) == text.as_bytes()));
    }
}
