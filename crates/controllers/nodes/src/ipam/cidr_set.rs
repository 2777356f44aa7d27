//! One family's `--cluster-cidr`, cut into blocks of a node's size. Memory follows what is in use, not what could be.

use std::{
    collections::{HashMap, hash_map::Entry},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Range,
};

use ipnet::IpNet;
use model::Uid;

pub(super) struct CidrSet {
    cluster: IpNet,
    mask_size: u8,
    /// How many holders each block has. Nodes from a time of smaller ranges may share one.
    holders: HashMap<u64, usize>,
    /// The holdings that cover several blocks.
    wide: Vec<Range<u64>>,
    /// The blocks that a write to a node may have carried, the latest last. Each counts as a holder.
    reserved: HashMap<Uid, Vec<u64>>,
    /// The search goes round, so a freed range rests while routes to it are withdrawn.
    next: u64,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl CidrSet {
    /// `mask_size` is not zero, and at most 32 more than the cluster's.
    pub(super) fn new(cluster: IpNet, mask_size: u8) -> Self {
        Self { cluster, mask_size, holders: HashMap::new(), wide: Vec::new(), reserved: HashMap::new(), next: 0 }
    }

    pub(super) fn contains(&self, range: &IpNet) -> bool {
        self.cluster.contains(range)
    }

    /// Takes every block that the range overlaps.
    pub(super) fn occupy(&mut self, range: &IpNet) {
        match self.blocks(range) {
            Some(blocks) if blocks.end - blocks.start > 1 => self.wide.push(blocks),
            Some(blocks) => *self.holders.entry(blocks.start).or_default() += 1,
            None => {}
        }
    }

    pub(super) fn release(&mut self, range: &IpNet) {
        let Some(blocks) = self.blocks(range) else { return };
        match self.wide.iter().position(|wide| *wide == blocks) {
            Some(index) => _ = self.wide.swap_remove(index),
            None => self.release_block(blocks.start),
        }
    }

    /// The range to write to the node. It is the same as last time, unless another node has turned up with it.
    pub(super) fn reserve(&mut self, node: &Uid) -> Option<IpNet> {
        let last = self.reserved.get(node).and_then(|blocks| blocks.last());
        if let Some(block) =
            last.filter(|block| self.holders.get(block) == Some(&1) && self.wide_end(**block).is_none())
        {
            return self.range(*block);
        }
        let block = self.next_free()?;
        self.next = block + 1;
        self.holders.insert(block, 1);
        self.reserved.entry(node.clone()).or_default().push(block);
        self.range(block)
    }

    pub(super) fn is_reserved(&self, node: &Uid, range: &IpNet) -> bool {
        self.reserved.get(node).into_iter().flatten().any(|block| self.range(*block) == Some(*range))
    }

    /// For a node that is gone or has its ranges, since only then can no write to it land any more.
    pub(super) fn cancel(&mut self, node: &Uid) -> bool {
        let blocks = self.reserved.remove(node);
        blocks.iter().flatten().for_each(|block| self.release_block(*block));
        blocks.is_some()
    }

    pub(super) fn next_free(&self) -> Option<u64> {
        let count = 1 << (self.mask_size - self.cluster.prefix_len());
        self.first_free(self.next..count).or_else(|| self.first_free(0..self.next))
    }

    fn first_free(&self, mut blocks: Range<u64>) -> Option<u64> {
        while let Some(block) = blocks.next() {
            match self.wide_end(block) {
                Some(end) => blocks.start = end,
                None if !self.holders.contains_key(&block) => return Some(block),
                None => {}
            }
        }
        None
    }

    fn wide_end(&self, block: u64) -> Option<u64> {
        self.wide.iter().find(|wide| wide.contains(&block)).map(|wide| wide.end)
    }

    fn release_block(&mut self, block: u64) {
        if let Entry::Occupied(mut holders) = self.holders.entry(block) {
            *holders.get_mut() -= 1;
            if *holders.get() == 0 {
                holders.remove();
            }
        }
    }

    fn host_bits(&self) -> u8 {
        self.cluster.max_prefix_len() - self.mask_size
    }

    fn blocks(&self, range: &IpNet) -> Option<Range<u64>> {
        let inside = if range.contains(&self.cluster) { &self.cluster } else { range };
        let block = |address| ((number(address) - number(self.cluster.network())) >> self.host_bits()) as u64;
        self.contains(inside).then(|| block(inside.network())..block(inside.broadcast()) + 1)
    }

    fn range(&self, block: u64) -> Option<IpNet> {
        let start = number(self.cluster.network()) + (u128::from(block) << self.host_bits());
        let address = match self.cluster {
            IpNet::V4(_) => IpAddr::V4(Ipv4Addr::from_bits(start.try_into().ok()?)),
            IpNet::V6(_) => IpAddr::V6(Ipv6Addr::from_bits(start)),
        };
        IpNet::new(address, self.mask_size).ok()
    }
}
