//! `decant rollout start --dry-run` prints which nodes still need the rollout's work (are due), and in what order. It
//! uses the same ordering code as the rollout controller, and adds what `decant check` finds for those nodes.

use std::{collections::HashSet, sync::Arc};

use decant_api::{LabelSelector, NodeRollout, NodeRolloutSpec};
use decant_core::text;
use decant_rules::{
    model::{Node, kinds},
    pods::AfterTheDrain,
    survival::{Drains, Verdict},
};
use decant_runtime::clock;
use serde_json::Value;

use crate::{
    cli::{
        check::{Drainer, Survey},
        connection::Connection,
        failure::Outcome,
        output,
        remedy::Place,
    },
    cluster::{Cluster, Load, Loads},
    controllers::rollout::{
        expect, marks,
        order::{self, NodeGroup, Standing},
    },
};

/// Prints the nodes that are due, in order. `nodes` are the nodes that `spec` selects.
pub async fn print_order(
    connection: &Connection,
    name: &str,
    spec: &NodeRolloutSpec,
    existing: Option<&NodeRollout>,
    nodes: &[Arc<Node>],
) -> Outcome {
    let cluster: Cluster = connection.load(Loads { policies: Load::IfReadable, ..Loads::default() }).await?;
    let (policies, key, now) = (cluster.policy_snapshot(), marks::result_key(name), clock::now());
    let mut revisions = existing.iter().flat_map(|existing| &existing.status).flat_map(|status| &status.revisions);
    // A revision that the rollout's status does not list yet would begin now.
    let began = revisions.find(|revision| revision.name == spec.revision).map_or(now, |revision| revision.since);
    let satisfying = satisfying_expect(connection, spec).await?;
    let (as_expected, mut due): (Vec<_>, Vec<_>) = nodes
        .iter()
        .map(Arc::as_ref)
        .filter(|node| order::standing(spec, &key, node, began, now) == Standing::Due)
        .partition(|node| satisfying.contains(node.name()));
    order::sort(&mut due, spec, &key, &policies, None);
    let row = |(place, node): (usize, &&Node)| {
        let NodeGroup { zone, is_control_plane, .. } = NodeGroup::of(spec, &policies, node);
        let notes = [
            (place <= spec.canaries, "canary"),
            (is_control_plane, "control plane"),
            (!node.is_ready(), "waits, since it is not Ready"),
        ];
        let notes = text::list(notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note), 3);
        [place.to_string(), node.name().to_owned(), if zone.is_empty() { "-" } else { zone }.to_owned(), notes]
    };
    if !due.is_empty() {
        output::print(&output::table(["ORDER", "NODE", "ZONE", "NOTES"], (1..).zip(&due).map(row)))?;
    }
    if !as_expected.is_empty() {
        let names = text::list(as_expected.iter().map(|node| node.name()), 5);
        output::line(&format!("skipped, since expect is true already: {names}"))?;
    }
    print_findings(connection, spec, &due, nodes.len()).await?;
    output::line(&format!("{} of {} due; nothing was changed", due.len(), text::count(nodes.len(), "node")))
}

/// Prints what `decant check` finds for the workloads that are not safe, if the `due` nodes are drained as `spec` says.
/// `selected` is the number of all the rollout's nodes.
async fn print_findings(connection: &Connection, spec: &NodeRolloutSpec, due: &[&Node], selected: usize) -> Outcome {
    let names: HashSet<_> = due.iter().map(|node| node.name()).collect();
    let action = spec.drain.default_action.unwrap_or_default();
    let survey = Survey {
        namespace: "",
        selector: &LabelSelector::default(),
        drainer: Drainer::decant(action, spec.drain.urgent, AfterTheDrain::ReturnedByARollout),
        drains: Drains {
            includes: &|node| names.contains(node),
            pace: spec.max_parallel.of(selected),
            are_by_decant: true,
        },
    };
    match survey.run(connection).await {
        Ok(mut report) => {
            report.workloads.retain(|workload| workload.verdict != Verdict::Safe);
            if report.workloads.is_empty() {
                return output::print(&report.render_left_out());
            }
            let grant = report.missing_grant.as_ref().map(|grant| Place::Here.offer(0, grant)).unwrap_or_default();
            output::print(&format!("\n{}{grant}\n", report.render(true)))
        }
        Err(error) => output::line(&format!("the workloads on these nodes were not checked: {error}")),
    }
}

/// Returns the names of the selected nodes that already satisfy the CEL expression `spec.expect`.
async fn satisfying_expect(connection: &Connection, spec: &NodeRolloutSpec) -> Outcome<HashSet<String>> {
    let (mut names, mut nodes) = (HashSet::new(), Vec::new());
    let Some(source) = &spec.expect else { return Ok(names) };
    // Each Node is kept as JSON text until it is evaluated, because text takes a fraction of the memory of a parsed
    // Node.
    let keep = |json: &str| {
        nodes.push(json.to_owned());
        Ok(())
    };
    connection.client.for_each(&kinds::nodes().selected_by(&spec.node_selector), keep).await?;
    for json in nodes {
        let node: Value = serde_json::from_str(&json).unwrap_or_default();
        let name = node["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        names.extend(expect::unmet(source.clone(), node).await.is_none().then_some(name));
    }
    Ok(names)
}
