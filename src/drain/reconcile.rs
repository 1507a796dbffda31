//! The reconcile of one node: observe, decide and act, until the decision needs nothing more.

use tracing::{Span, debug, error_span};

use super::{
    decide::{Decision, Facts, Need, Then, decide},
    engine::Engine,
    observe::TargetIs,
    state::NodeState,
};
use crate::{
    api,
    model::Node,
    runtime::{Next, ObjectRef, Reconciler, Result},
    text,
};

impl Reconciler for Engine<'_> {
    const NAME: &'static str = "drain";
    const CONCURRENCY: usize = 16;
    type Key = ObjectRef<Node>;
    type State = NodeState;

    fn span(node: &Self::Key) -> Span {
        error_span!("drain", %node)
    }

    async fn reconcile(&self, key: &Self::Key, state: &mut NodeState) -> Result<Next> {
        let has_started = || self.cluster.drains.of_node(key.name()).iter().any(|drain| drain.has_started());
        let had_started = has_started();
        let next = self.take_next_steps(key, state).await?;
        // The first evictions waited only for the status that was just stored, and need not wait for other nodes' too.
        // Earlier steps keep their place in the queue, or evicted pods would land on nodes that await their cordon.
        if !had_started && has_started() { self.take_next_steps(key, state).await } else { Ok(next) }
    }
}

impl Engine<'_> {
    async fn take_next_steps(&self, key: &ObjectRef<Node>, state: &mut NodeState) -> Result<Next> {
        // The Node and its drains stay as they are read here, so that every fact is about these versions of them.
        let target = self.observe_target(key, state);
        let (mut facts, mut now) = (Facts::default(), api::now());
        loop {
            let Decision { steps, then } = decide(&self.observe(&target, state, now), &facts);
            debug!(steps = text::list(steps.iter().map(<&str>::from), 20), %then, "decided");
            let acted = self.act(&target, steps, state, now).await;
            let need = match then {
                Then::Ask(need) => acted.map(|_| need)?,
                Then::Return(next) => return Ok(next?.at_the_latest(acted?)),
            };
            // Observed pods hold for one instant and one plan. Every other need can take time.
            let takes_time = !matches!(need, Need::Pods(_));
            match self.meet(need, &target, state, &mut facts, now).await {
                Ok(TargetIs::Current) => {}
                Ok(TargetIs::Outdated) => return Ok(Next::Now),
                Err(error) if error.is_stale() => return Err(error),
                Err(error) => facts.failure = Some(error),
            }
            if takes_time {
                (facts.pods, now) = (None, api::now());
            }
        }
    }
}
