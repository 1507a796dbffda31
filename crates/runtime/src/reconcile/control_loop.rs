//! The loop that every controller runs within one reconcile: observe, decide, act.
//!
//! A controller's decision is a plain function of a snapshot from the stores, which are decant's local copies of
//! objects, and of the facts that this reconcile has gathered. When the decision depends on a fact that is missing, it
//! returns a [`Need`] for that fact. The loop makes the request and has the controller decide again from the top, so
//! that no check is skipped while the cluster changes.

use decant_core::{Error, Result};
use tracing::debug;

use super::queue::Next;

/// A request to the API server whose outcome the rest of a decision depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need<Read, Write> {
    /// A request that changes nothing in the cluster.
    Read(Read),
    /// A step that changes the cluster, and whose answer the decision has to see.
    Write(Write),
}

impl<Read, Write> Need<Read, Write>
where
    for<'a> &'static str: From<&'a Read> + From<&'a Write>,
{
    /// The name of the read or the write, for logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Read(read) => read.into(),
            Self::Write(write) => write.into(),
        }
    }
}

/// What one decision says to do.
pub enum Round<Steps, Read, Write> {
    /// Meet the need, and decide again.
    Ask(Need<Read, Write>),
    /// Carry out the steps, meet the need, and decide again.
    ActThenAsk(Steps, Need<Read, Write>),
    /// Carry out the steps, and end the reconcile.
    Act(Steps),
    /// End the reconcile and start another, because the object has changed since this one began.
    StartOver,
}

/// Whether the objects that a reconcile began with are still the latest, after a need has been met.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotIs {
    Current,
    Outdated,
}

/// One reconcile of one object, by any of the controllers.
pub trait ControlLoop {
    /// What the reads and writes of this reconcile have shown so far.
    type Facts;
    type Read;
    type Write;
    /// What a decision says to change. The steps may borrow from the facts.
    type Steps<'facts>;

    /// Takes a snapshot from the stores and decides on it. This function sends no request.
    fn decide<'facts>(&mut self, facts: &'facts mut Self::Facts)
    -> Round<Self::Steps<'facts>, Self::Read, Self::Write>;

    /// Makes the read and notes its answer in `facts`. This function changes nothing in the cluster.
    async fn read(&mut self, read: Self::Read, facts: &mut Self::Facts) -> Result<SnapshotIs>;

    /// Makes the write and notes its outcome in `facts`.
    async fn write(&mut self, write: Self::Write, facts: &mut Self::Facts) -> Result<SnapshotIs>;

    /// Carries out the steps, and returns when to reconcile again.
    async fn act(&mut self, steps: Self::Steps<'_>) -> Result<Next>;

    /// Handles a read or a write that failed. A controller that reports failures in its status notes the error in
    /// `facts` and returns `Ok`, so that it decides once more. By default, the reconcile ends with the error.
    fn note_failure(&mut self, error: Error, _facts: &mut Self::Facts) -> Result<()> {
        Err(error)
    }
}

/// Runs one reconcile to its end, starting from what is known in `facts`.
pub async fn run_control_loop<C: ControlLoop>(mut control: C, mut facts: C::Facts) -> Result<Next>
where
    for<'a> &'static str: From<&'a C::Read> + From<&'a C::Write>,
{
    loop {
        let need = match control.decide(&mut facts) {
            Round::Ask(need) => need,
            Round::ActThenAsk(steps, need) => control.act(steps).await.map(|_| need)?,
            Round::Act(steps) => return control.act(steps).await,
            Round::StartOver => return Ok(Next::Now),
        };
        debug!(need = need.name(), "the decision needs an answer first");
        let met = match need {
            Need::Read(read) => control.read(read, &mut facts).await,
            Need::Write(write) => control.write(write, &mut facts).await,
        };
        match met {
            Ok(SnapshotIs::Current) => {}
            Ok(SnapshotIs::Outdated) => return Ok(Next::Now),
            Err(error) => control.note_failure(error, &mut facts)?,
        }
    }
}
