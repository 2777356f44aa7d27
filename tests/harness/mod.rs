//! Lists, selects and runs scenarios.
//!
//! A scenario is a function that its module names in [`scenarios!`]. Its argument says what it needs:
//!
//! - `&ControlPlane` is a shared control plane. The scenario has it to itself and finds it empty, so it may use any
//!   name, run any controller and leave anything behind. It cannot stop the servers.
//! - Any other [`Fixture`] is built on a shared control plane.
//! - With no argument it gets none. To restart a server or choose its flags, it starts its own.
//!
//! Each scenario runs in a process of its own. That captures its output, keeps the product's global metrics and probes
//! apart, and lets a hung one be killed with all that it started.

mod planes;
mod runner;

use testbed::ControlPlane;

pub(crate) use planes::{Apis, MIGRATION_GATES};
pub(crate) use runner::{run, skip};

/// Registers a module's scenarios, or with `in`, those of its submodules. A scenario on which the real kube-scheduler
/// is known to differ is followed by `=> "how"`.
macro_rules! scenarios {
    (in $($module:ident),+ $(,)?) => {
        pub(crate) fn scenarios() -> Vec<$crate::harness::Scenario> {
            [$($module::scenarios()),+].into_iter().flatten().collect()
        }
    };
    ($($function:ident $(=> $difference:literal)?),+ $(,)?) => {
        pub(crate) fn scenarios() -> Vec<$crate::harness::Scenario> {
            vec![$($crate::harness::Scenario::new(
                concat!(module_path!(), "::", stringify!($function)),
                None $(.or(Some($difference)))?,
                $function,
            )),+]
        }
    };
}

/// What a scenario takes as its argument.
pub(crate) trait Fixture: Sized {
    const APIS: Apis = Apis::Default;

    async fn set_up(plane: ControlPlane) -> Self;

    /// What must hold after every scenario.
    async fn check(&self) {}
}

impl Fixture for ControlPlane {
    async fn set_up(plane: ControlPlane) -> Self {
        plane
    }
}

pub(crate) struct Scenario {
    name: &'static str,
    /// How the real kube-scheduler differs, if it does.
    difference: Option<&'static str>,
    /// Of the shared control plane that it needs.
    apis: Option<Apis>,
    body: Box<dyn FnOnce()>,
}

impl Scenario {
    pub(crate) fn new<S, B: Body<S>>(path: &'static str, difference: Option<&'static str>, body: B) -> Self {
        let name = path.trim_start_matches(concat!(env!("CARGO_CRATE_NAME"), "::"));
        Self { name, difference, apis: B::APIS, body: Box::new(|| body.run()) }
    }
}

/// A function that can be a scenario. `Signature` only keeps the implementations apart.
pub(crate) trait Body<Signature>: 'static {
    const APIS: Option<Apis> = None;

    fn run(self);
}

impl<B: FnOnce() + 'static> Body<fn()> for B {
    fn run(self) {
        self();
    }
}

impl<B: AsyncFnOnce() + 'static> Body<()> for B {
    fn run(self) {
        runner::runtime().block_on(self());
    }
}

impl<F: Fixture, B: AsyncFnOnce(&F) + 'static> Body<(F,)> for B {
    const APIS: Option<Apis> = Some(F::APIS);

    fn run(self) {
        runner::runtime().block_on(async {
            let fixture = F::set_up(runner::lent_plane()).await;
            self(&fixture).await;
            fixture.check().await;
        });
    }
}
