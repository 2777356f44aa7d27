use tokio::time::{Instant, timeout};

use super::*;

type Values = Comparison<u8, u8>;

fn see(comparison: &mut Values, key: u8, was: u8, is: u8, would: Option<u8>) {
    comparison.track(key, Observation { was, is, would }, |value| IntendedWrite::new(format_args!("set {value}"), key));
}

async fn lapse_all(comparison: &mut Values) {
    while let Ok(key) = timeout(2 * PATIENCE, comparison.due()).await {
        comparison.lapse(&key);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_an_agreement_whoever_is_first() {
    let mut comparison = Values::new("order");
    let we_first = [(0, 0, Some(1)), (0, 0, Some(1)), (0, 1, Some(1)), (1, 1, Some(1))];
    let together = [(1, 2, Some(2))];
    let they_first = [(2, 3, Some(2)), (3, 3, None), (3, 3, Some(3))];
    for (was, is, would) in we_first.into_iter().chain(together).chain(they_first) {
        see(&mut comparison, 0, was, is, would);
    }
    lapse_all(&mut comparison).await;
    assert_eq!(comparison.counts(), ([3, 0, 0, 0], [0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_silent_cluster_is_overdue_once_and_may_still_agree() {
    let (mut comparison, start) = (Values::new("silent"), Instant::now());
    see(&mut comparison, 0, 0, 0, Some(1));
    assert_eq!((comparison.due().await, start.elapsed()), (0, PATIENCE));
    comparison.lapse(&0);
    see(&mut comparison, 0, 0, 0, Some(1));
    assert_eq!(comparison.counts(), ([0; 4], [0, 1]));
    see(&mut comparison, 0, 0, 1, Some(1));
    assert_eq!(comparison.counts(), ([1, 0, 0, 0], [0, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_we_never_come_to_want_is_a_disagreement() {
    let mut comparison = Values::new("unwanted");
    see(&mut comparison, 0, 0, 1, None);
    see(&mut comparison, 1, 0, 0, Some(1));
    see(&mut comparison, 1, 0, 0, None);
    lapse_all(&mut comparison).await;
    assert_eq!(comparison.counts(), ([0, 0, 1, 1], [0, 0]));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_beyond_one_entry_for_each_live_object() {
    let (mut comparison, mut values) = (Values::new("bounded"), [0; 4]);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let (key, is, would) = (rng.u8(..4), rng.u8(..3), rng.choice([None, Some(0), Some(1)]).unwrap());
        see(&mut comparison, key, std::mem::replace(&mut values[usize::from(key)], is), is, would);
        if rng.u8(..20) == 0 {
            lapse_all(&mut comparison).await;
        }
        assert!(comparison.counts().1.iter().sum::<i64>() <= 4);
    }
    (0..4).for_each(|key| comparison.withdraw(&key));
    assert_eq!(comparison.counts().1, [0, 0]);
}
