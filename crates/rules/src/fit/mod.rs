//! The fit check, which predicts whether the pods of the nodes to be drained could be scheduled on the other nodes.
//! `decant plan` shows the verdict, and a DrainPolicy with `requireFit` queues a drain whose pods do not fit.
//!
//! The verdict is `Fits` only if every one of several simulations of the scheduler places all the pods. It is
//! `DoesNotFit` only if there is a proof that no placement exists. In every other case it is `Unknown`.

mod counters;
mod inventory;
mod moving_pod;
mod occupancy;
mod problem;
mod proof;
mod report;
mod resource;
mod simulate;
#[cfg(test)]
mod tests;

pub use self::{
    inventory::{Departure, Inventory},
    report::{Fit, Verdict},
};
use decant_core::text;

use self::{
    problem::Problem,
    report::UnplacedPod,
    simulate::{Choice, Order, simulate},
};
use crate::model::Node;

/// Judges the drain of the nodes for which `is_going` is true, together with the nodes that decant has already taken
/// out of service for other NodeDrains. All of these nodes must be in the inventory's `examined`.
pub fn judge(inventory: &Inventory, is_going: impl Fn(&Node) -> bool) -> Fit {
    let problem = Problem::new(inventory, |node| node.is_out_of_service() || is_going(node));
    let start = problem.start();
    let [waiting_for_their_node, pinned_to_their_node] = [&problem.tied_to_their_node, &problem.pinned_to_their_node]
        .map(|pods| pods.iter().copied().cloned().collect());
    let mut fit = Fit { waiting_for_their_node, pinned_to_their_node, ..Fit::default() };
    let run = |(order, choice)| simulate(&problem, &start, order, choice);
    (fit.verdict, fit.message) = match simulate::trials().map(run).find(|outcome| !outcome.unplaced.is_empty()) {
        // `i32::MIN` is the lowest priority, so the proof starts from every pod that is not being drained.
        Some(_) if proof::cannot_fit(&problem, &problem.occupancy_from(i32::MIN)) => {
            // The report uses the simulation that packs most tightly, so that it does not overstate the shortfall.
            let best = run((Order::HardestFirst, Choice::Fullest));
            fit.without_room = best.unplaced.iter().map(|pod| pod.replacement.pod.clone()).collect();
            let shortfall = fit.explain(&problem, &best).map(|words| format!("; the cluster needs {words}"));
            let pods = text::count(best.unplaced.len(), "pod");
            (Verdict::DoesNotFit, format!("{pods} would find no room{}", shortfall.unwrap_or_default()))
        }
        Some(failed) => {
            // This call fills `fit.pods` and `fit.shortfall`.
            fit.explain(&problem, &failed);
            let could_preempt = fit.pods.iter().any(|pod| pod.could_preempt);
            let unless = if could_preempt { ", except by preempting others" } else { "" };
            let pods = text::count(failed.unplaced.len(), "pod");
            (Verdict::Unknown, format!("the packing is tight, and {pods} may find no room{unless}"))
        }
        None if problem.not_modelled.is_empty() => match problem.moving.len() {
            0 => (Verdict::Fits, "no pod needs another node".to_owned()),
            pods => (Verdict::Fits, format!("there is room for the {} that would move", text::count(pods, "pod"))),
        },

        None => {
            let pods = text::count(problem.not_modelled.len(), "pod");
            (Verdict::Unknown, format!("decant cannot tell where {pods} would go; there is room for the rest"))
        }
    };
    let held = inventory.nodes.iter().map(|node| &node.node).filter(|node| node.is_out_of_service() && !is_going(node));
    let held = text::list(held.map(Node::name), 3);
    if fit.verdict != Verdict::Fits && !held.is_empty() {
        fit.message = format!("{}, with {held} also out of service", fit.message);
    }
    let not_modelled = problem.not_modelled.iter();
    fit.pods.extend(not_modelled.map(|(pod, why)| UnplacedPod {
        pod: (*pod).clone(),
        reason: why.clone(),
        could_preempt: false,
    }));
    fit.pods.sort_by(|a, b| a.pod.cmp(&b.pod));
    fit
}
