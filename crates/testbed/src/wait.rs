//! Waiting on conditions, so that no test sleeps and hopes.

use std::fmt::{Debug, Display};
use std::time::Duration;

use k8s_openapi::serde::de::DeserializeOwned;
use kube_runtime::wait::{Condition, await_condition};
use tokio::time::{Instant, sleep, timeout};

/// How long [`until`] waits. It is generous because only a failing test spends it.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What a check returns: `bool`, `Option<T>`, or a `Result<T, E>` whose error says what was seen instead.
pub trait Outcome {
    type Value;

    fn into_result(self) -> Result<Self::Value, String>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), String> {
        self.then_some(()).into_result()
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, String> {
        self.map_err(|seen| format!("\nlast seen: {seen:#}"))
    }
}

/// Repeats `check` until it succeeds, and returns its value. Panics after [`PATIENCE`], naming `what`.
pub async fn until<O: Outcome>(what: &str, check: impl AsyncFnMut() -> O) -> O::Value {
    until_within(PATIENCE, what, check).await
}

/// [`until`] with another deadline.
pub async fn until_within<O: Outcome>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> O) -> O::Value {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    loop {
        match check().await.into_result() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "waited {limit:?} in vain until {what}{seen}"),
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Watches an object until it meets one of kube-runtime's conditions, and returns it. A watch that fails is repeated.
pub(crate) async fn until_met<K>(api: kube::Api<K>, name: &str, what: &str, condition: impl Condition<K>) -> K
where
    K: kube::Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let (what, is_met) = (format!("{name} {what}"), |object: Option<&K>| condition.matches_object(object));
    let met = timeout(PATIENCE, until(&what, async || await_condition(api.clone(), name, is_met).await)).await;
    met.ok().flatten().unwrap_or_else(|| panic!("waited {PATIENCE:?} in vain until {what}"))
}

/// Repeats `check` for a second, and panics as soon as it fails, naming `what`.
pub async fn holds<O: Outcome>(what: &str, check: impl AsyncFnMut() -> O) {
    holds_for(Duration::from_secs(1), what, check).await;
}

/// [`holds`] for another length of time. The last check starts after that time is over.
pub async fn holds_for<O: Outcome>(span: Duration, what: &str, mut check: impl AsyncFnMut() -> O) {
    let start = Instant::now();
    loop {
        let elapsed = start.elapsed();
        if let Err(seen) = check().await.into_result() {
            panic!("after {elapsed:.1?} it did not hold that {what}{seen}");
        }
        if elapsed >= span {
            return;
        }
        sleep(LONGEST_PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn until_returns_the_first_value() {
        let mut answers = [None, None, Some(3), Some(4)].into_iter();
        assert_eq!(until("there is an answer", async || answers.next().flatten()).await, 3);
    }

    #[tokio::test]
    #[should_panic(expected = "in vain until the pod is bound\nlast seen: pending")]
    async fn until_names_what_it_waited_for() {
        until_within(Duration::from_millis(20), "the pod is bound", async || Err::<(), _>("pending")).await;
    }

    #[tokio::test]
    #[should_panic(expected = "did not hold that the disk stays")]
    async fn holds_notices_a_late_failure() {
        let mut answers = [true, false].into_iter();
        holds("the disk stays", async || answers.next() == Some(true)).await;
    }
}
