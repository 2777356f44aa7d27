//! A set of completion indexes, and its text in a Job's status, such as `1,3-5`. Its size follows its gaps.

use std::{fmt, ops::Range};

/// Ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Indexes(Vec<Range<i32>>);

impl Indexes {
    /// Leaves out what is not an index below `completions`, which may have been lowered since the text was written.
    pub(super) fn parse(text: &str, completions: i32) -> Self {
        Self::from_ranges(text.split(',').filter_map(|item| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..last.parse::<i32>().ok()?.saturating_add(1).min(completions))
        }))
    }

    fn from_ranges(ranges: impl Iterator<Item = Range<i32>>) -> Self {
        let mut ranges: Vec<_> = ranges.filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    pub(super) fn with(&self, indexes: impl IntoIterator<Item = i32>) -> Self {
        Self::from_ranges(self.0.iter().cloned().chain(indexes.into_iter().map(|it| it..it.saturating_add(1))))
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self::from_ranges(self.0.iter().chain(&other.0).cloned())
    }

    pub(super) fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= index)).is_some_and(|range| range.start <= index)
    }

    pub(super) fn count(&self) -> i32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub(super) fn count_shared(&self, other: &Self) -> i32 {
        self.count() - (self.union(other).count() - other.count())
    }

    /// The indexes below `completions` that it lacks, from the lowest.
    pub(super) fn missing(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([completions]);
        starts.zip(ends).flat_map(move |(start, end)| start..end.min(completions))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.0.iter().enumerate() {
            let (separator, first, last) = (if position == 0 { "" } else { "," }, range.start, range.end - 1);
            match last - first {
                0 => write!(f, "{separator}{first}")?,
                1 => write!(f, "{separator}{first},{last}")?,
                _ => write!(f, "{separator}{first}-{last}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn text_is_written_as_kubernetes_does_and_read_leniently() {
        assert_eq!(Indexes::default().with([7, 0, 3, 2, 5, 6, 3]).to_string(), "0,2,3,5-7");
        assert_eq!(Indexes::parse("x,1,-4,9-3,2-2147483647,1-", 5).to_string(), "1-4");
        let all = Indexes::parse("0-2147483647", i32::MAX);
        assert_eq!((all.count(), all.count_shared(&all), all.missing(i32::MAX).next()), (i32::MAX, i32::MAX, None));
    }

    #[test]
    fn it_behaves_as_a_plain_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [a, b]: [BTreeSet<_>; 2] = [(); 2].map(|()| (0..rng.u8(..25)).map(|_| rng.i32(0..20)).collect());
            let [x, y] = [&a, &b].map(|set| Indexes::default().with(set.iter().copied()));
            assert_eq!(Indexes::parse(&x.to_string(), 20), x);
            assert_eq!(x.count_shared(&y) as usize, a.intersection(&b).count());
            assert!((0..21).all(|index| x.contains(index) == a.contains(&index)));
            assert!(x.missing(15).eq((0..15).filter(|index| !a.contains(index))));
        }
    }
}
