use super::{delays::LONGEST_DELAY, *};

#[tokio::test(start_paused = true)]
async fn a_key_is_queued_once_and_runs_again_if_added_while_held() {
    let mut queue = WorkQueue::new();
    ["a", "b", "a"].into_iter().for_each(|key| queue.add(key));
    assert_eq!([queue.pop(), queue.pop(), queue.pop()], [Some("a"), Some("b"), None]);
    queue.add("a");
    assert_eq!(queue.pop(), None);
    queue.succeeded(&"a");
    queue.succeeded(&"b");
    assert_eq!((queue.pop(), queue.pop()), (Some("a"), None));
}

#[tokio::test(start_paused = true)]
async fn metrics_follow_the_keys() {
    let mut queue = WorkQueue::named("measured");
    ["a", "b", "c", "d", "a"].into_iter().for_each(|key| queue.add(key));
    for _ in 0..3 {
        tokio::time::advance(Duration::from_secs(1)).await;
        queue.pop();
    }
    tokio::time::advance(Duration::from_secs(1)).await;
    queue.failed(&"a");
    WorkQueue::new().add("unmeasured");
    let text = ::metrics::encode();
    assert!(!text.contains("name=\"\""), "{text}");
    for (name, expected) in [
        ("depth", 1.0),
        ("adds_total", 4.0),
        ("retries_total", 1.0),
        ("queue_duration_seconds_sum", 6.0),
        ("work_duration_seconds_sum", 3.0),
        ("unfinished_work_seconds", 3.0),
        ("longest_running_processor_seconds", 2.0),
    ] {
        let series = format!("workqueue_{name}{{name=\"measured\"}} ");
        assert_eq!(text.lines().find_map(|line| line.strip_prefix(&series)?.parse().ok()), Some(expected), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_wins() {
    let (mut queue, start) = (WorkQueue::new(), Instant::now());
    for (key, seconds) in [("a", 30), ("a", 10), ("a", 20), ("gone", 5), ("b", 40), ("far", u64::MAX)] {
        queue.add_after(key, Duration::from_secs(seconds));
    }
    queue.forget(&"gone");
    for expected in [("a", 10), ("b", 40), ("far", LONGEST_DELAY.as_secs())] {
        let key = queue.next().await;
        queue.succeeded(&key);
        assert_eq!((key, start.elapsed().as_secs()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_to_its_limit_and_success_clears_it() {
    let mut queue = WorkQueue::new();
    let mut wait_after = async |success| {
        if success {
            queue.succeeded(&0);
        }
        let start = Instant::now();
        queue.failed(&0);
        queue.next().await;
        start.elapsed()
    };
    for failures in 0..40 {
        assert!(wait_after(false).await.as_millis().abs_diff((5 << failures).min(1_000_000)) <= 1, "{failures}");
    }
    assert_eq!(wait_after(true).await, Duration::from_millis(5));
}

#[tokio::test(start_paused = true)]
async fn retries_of_many_keys_share_one_rate() {
    let (mut queue, start) = (WorkQueue::new(), Instant::now());
    (0..150).for_each(|key| queue.failed(&key));
    for _ in 0..150 {
        queue.next().await;
    }
    assert_eq!(start.elapsed(), Duration::from_secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_delay_does_not_hasten_a_later_one() {
    let (mut queue, start) = (WorkQueue::new(), Instant::now());
    queue.add_after("other", Duration::from_secs(60));
    queue.add_after("a", Duration::from_secs(5));
    queue.cancel_delay(&"a");
    queue.add_after("a", Duration::from_secs(20));
    assert_eq!((queue.next().await, start.elapsed().as_secs()), ("a", 20));
}

#[tokio::test(start_paused = true)]
async fn a_failing_flow_slows_only_its_own_retries() {
    let mut queue = WorkQueue::new().with_workers(usize::MAX, |key: &u32| [Flow::of(()), Flow::of(*key == 0)]);
    (1..1000).chain([0]).for_each(|key| queue.failed(&key));
    let start = Instant::now();
    while queue.next().await != 0 {}
    assert_eq!(start.elapsed(), Duration::from_millis(5));
}

#[test]
fn a_pool_that_hangs_in_many_flows_leaves_another_its_workers() {
    let mut queue = WorkQueue::new().with_workers(2, |key: &u32| [Flow::of(*key == 0), Flow::of(key)]);
    (1..1000).for_each(|key| queue.add(key));
    let hung: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
    queue.add(0);
    assert_eq!((hung.len(), queue.pop(), queue.pop()), (8, Some(0), None));

    queue.release_worker(&hung[0]);
    queue.add(hung[0]);
    assert!(queue.pop().is_some_and(|key| key != hung[0]));
    queue.succeeded(&hung[0]);
    assert_eq!(queue.pop(), None);
}
