//! Decides which requests go out next, so that a webhook that hangs for one driver or one node delays no other.

use crate::protocol::Request;
use client::{FairQueue, Flow};
use std::collections::HashMap;

/// For each kind of request. It is well below the client's cap, so that one node cannot use up its driver's share.
const MAX_IN_FLIGHT: usize = 16;

/// A request's place in the two levels of sharing.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    /// The verb, resource and driver. The client shares its cap among these.
    pub(crate) kind: Flow,
    node: Flow,
}

/// A queue for each kind of request, which nodes share fairly.
#[derive(Default)]
pub(crate) struct Dispatcher {
    queues: HashMap<Flow, FairQueue<Request>>,
}

impl Dispatcher {
    pub(crate) fn push(&mut self, request: Request) {
        let kind = Flow::of((std::mem::discriminant(&request), request.driver()));
        let queue = self.queues.entry(kind).or_insert_with(|| FairQueue::new(MAX_IN_FLIGHT));
        queue.push(Flow::of(request.node()), request);
    }

    /// A request that may be sent now. It counts as in flight until [`Self::done`].
    pub(crate) fn pop(&mut self) -> Option<(Ticket, Request)> {
        self.queues.iter_mut().find_map(|(&kind, queue)| queue.pop().map(|(node, it)| (Ticket { kind, node }, it)))
    }

    pub(crate) fn done(&mut self, ticket: Ticket) {
        let Some(queue) = self.queues.get_mut(&ticket.kind) else { return };
        queue.done(ticket.node);
        if queue.waiting() + queue.in_flight() == 0 {
            self.queues.remove(&ticket.kind);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::SlotId;

    fn delete(driver: &str, node: usize) -> Request {
        let id = SlotId::of_attachment("any", &node.to_string().into());
        Request::DeleteAttachment { id, uid: Default::default(), driver: driver.into() }
    }

    #[test]
    fn requests_that_hang_for_a_driver_or_a_node_leave_room_for_others() {
        for (nodes, healthy) in [(1000, delete("healthy", 0)), (1, delete("hung", 1))] {
            let mut dispatcher = Dispatcher::default();
            (0..1000).for_each(|index| dispatcher.push(delete("hung", index % nodes)));
            assert!(std::iter::from_fn(|| dispatcher.pop()).count() < 100);
            dispatcher.push(healthy.clone());
            assert_eq!(dispatcher.pop().map(|(_, request)| request), Some(healthy));
        }
    }
}
