//! Reads the lifecycle hooks of a Machine. A hook makes a deletion wait, either before the drain (pre-drain) or before
//! the infrastructure is deleted (pre-terminate), until the hook's owner removes it.
//!
//! A hook is either an entry in `spec.lifecycleHooks`, as on OpenShift, or an annotation with decant's or Cluster API's
//! prefix.

use decant_api::{Hook, Machine, names};
use decant_core::text;
use kube::ResourceExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum HookPoint {
    PreDrain,
    PreTerminate,
}

/// Returns the Machine's hooks at `point`, from both its spec and its annotations, sorted by name.
pub fn present(machine: &Machine, point: HookPoint) -> Vec<Hook> {
    let listed = machine.spec.lifecycle_hooks.clone().unwrap_or_default();
    let (mut hooks, prefixes) = match point {
        HookPoint::PreDrain => (listed.pre_drain, names::PRE_DRAIN_HOOK),
        HookPoint::PreTerminate => (listed.pre_terminate, names::PRE_TERMINATE_HOOK),
    };
    hooks.extend(machine.annotations().iter().filter_map(|(key, owner)| {
        let name = names::hook_name(key, prefixes)?;
        Some(Hook { name: name.to_owned(), owner: owner.clone() })
    }));
    hooks.sort();
    hooks
}

/// Returns the hooks at `point` whose owners have work to do. That leaves out the `confirm` hook of `decant adopt
/// --protect`, which only waits for a person to confirm the deletion.
pub fn with_work(machine: &Machine, point: HookPoint) -> Vec<Hook> {
    let mut machine = machine.clone();
    machine.annotations_mut().remove(names::CONFIRM_HOOK);
    present(&machine, point)
}

/// Returns a message that names the hooks at `point` and their owners, or `None` if there is no such hook.
pub fn why_waiting(machine: &Machine, point: HookPoint) -> Option<String> {
    describe(&present(machine, point), point)
}

/// Returns a message that names the `confirm` hook of `decant adopt --protect`, or `None` if the Machine does not have
/// that hook. A deletion waits for the `confirm` hook before it looks at any other.
pub fn awaiting_confirmation(machine: &Machine) -> Option<String> {
    let owner = machine.annotations().get(names::CONFIRM_HOOK)?.clone();
    let name = names::hook_name(names::CONFIRM_HOOK, names::PRE_DRAIN_HOOK)?.to_owned();
    describe(&[Hook { name, owner }], HookPoint::PreDrain)
}

fn describe(hooks: &[Hook], point: HookPoint) -> Option<String> {
    let named = hooks.iter().map(|Hook { name, owner }| match text::shorten(&text::one_line(owner), 100).as_str() {
        "" => format!("{name} (no owner given)"),
        owner => format!("{name} (owner: {owner})"),
    });
    let (noun, remedy) =
        if hooks.len() == 1 { ("hook", "its owner removes it") } else { ("hooks", "their owners remove them") };
    (!hooks.is_empty())
        .then(|| format!("blocked by {point} {noun} {}; the deletion continues when {remedy}", text::list(named, 20)))
}

/// Returns the names of the Machine's pre-drain and pre-terminate hooks.
pub fn names(machine: &Machine) -> Vec<String> {
    [HookPoint::PreDrain, HookPoint::PreTerminate]
        .into_iter()
        .flat_map(|point| present(machine, point))
        .map(|hook| hook.name)
        .collect()
}

/// Returns a warning if the Machine has annotations that look misspelt. A misspelt hook does not block a deletion, and
/// without this warning nothing would tell its owner so.
pub fn misspelling(machine: &Machine) -> Option<String> {
    let keys = text::list(machine.annotations().keys().filter(|key| names::is_misspelt_on_machines(key)), 3);
    let [drain, terminate] = [names::PRE_DRAIN_HOOK[0], names::PRE_TERMINATE_HOOK[0]];
    (!keys.is_empty())
        .then(|| format!("decant ignores the annotation {keys}; a hook is {drain}NAME or {terminate}NAME"))
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::machine;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_spelling_counts_whatever_its_value() {
        let machine = machine(
            "m",
            json!({
                "metadata": {"annotations": {
                    "pre-drain.hook.decant.dev/c": "",
                    "pre-drain.delete.hook.machine.cluster.x-k8s.io/b": "capi",
                    "pre-terminate.hook.decant.dev/e": "ops",
                    "pre-terminate.delete.hook.machine.cluster.x-k8s.io/f": "kcp",
                    "pre-drain.hook.example.com/x": "other",
                }},
                "spec": {"lifecycleHooks": {"preDrain": [{"name": "a", "owner": "etcd"}], "preTerminate": [{"name": "d", "owner": "ops"}]}},
            }),
        );
        assert_eq!(
            why_waiting(&machine, HookPoint::PreDrain).unwrap(),
            "blocked by pre-drain hooks a (owner: etcd), b (owner: capi), c (no owner given); the deletion continues when their owners remove them"
        );
        let names: Vec<_> = present(&machine, HookPoint::PreTerminate).into_iter().map(|hook| hook.name).collect();
        assert_eq!(names, ["d", "e", "f"]);
    }

    #[test]
    fn a_hook_needs_no_name() {
        for (point, prefixes) in
            [(HookPoint::PreDrain, names::PRE_DRAIN_HOOK), (HookPoint::PreTerminate, names::PRE_TERMINATE_HOOK)]
        {
            for key in
                prefixes.iter().flat_map(|prefix| ["", "-backup", ".example.com/a"].map(|end| prefix.replace('/', end)))
            {
                let machine = machine("m", json!({"metadata": {"annotations": {&key: "ops"}}}));
                assert_eq!(present(&machine, point), [Hook { name: key, owner: "ops".into() }]);
                assert_eq!(misspelling(&machine), None);
            }
        }
    }
}
