//! The CRDs: that they are current, explain themselves, and refuse bad values.

use std::process::Command;

use crate::support::*;

#[test]
fn the_shipped_crds_are_what_the_code_generates() {
    for crd in decant::api::crds() {
        let plural = &crd.spec.names.plural;
        let generated = Ran::from(Command::new(DECANT).args(["crds", plural]).output().unwrap()).ok();
        let shipped = std::fs::read_to_string(decant_lab::repository().join(format!("crds/{plural}.yaml"))).unwrap();
        assert!(generated == shipped, "crds/{plural}.yaml has drifted; run make generate");
    }
}

#[test]
fn every_field_has_a_description() {
    fn check(path: &str, schema: &Value) {
        for (name, field) in schema.get("items").unwrap_or(schema)["properties"].as_object().into_iter().flatten() {
            assert!(!field.text("/description").is_empty(), "{path}.{name}");
            check(&format!("{path}.{name}"), field);
        }
    }
    for crd in decant::api::crds() {
        check(&crd.spec.names.kind, &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
}

#[test]
fn a_bad_value_is_refused_naming_its_field() {
    let s = Scene::shared();
    let (drain, machine) = (objects::drain(&s.id, &s.id), objects::machine(&s.id));
    let [rollout, long_name] =
        [&s.id, &"a".repeat(64)].map(|name| objects::rollout(name, json!({"scene": s.id}), none()));
    let hook = json!({"name": "a", "owner": "b"});
    let policy = objects::object("decant.dev/v1", "DrainPolicy", "", &s.id);
    let window = |fields| json!({"windows": [json!({"start": "01:00", "duration": "4h"}).with(fields)]});
    let requirement = |fields| json!({"nodeSelector": {"matchExpressions": [json!({"key": "pool"}).with(fields)]}});
    let valid = json!({"apiVersion": "v1", "kind": "Node", "name": "a", "expression": "true"});
    let object_gate = |fields| json!({"gates": [{"name": "a", "object": valid.clone().with(fields)}]});
    for (object, fields, named) in [
        (&drain, json!({"nodeName": null}), "spec.nodeName"),
        (&drain, json!({"nodeName": "Worker 3"}), "spec.nodeName"),
        (&drain, json!({"nodeUID": ""}), "spec.nodeUID"),
        (&drain, json!({"gracePeriodSeconds": 0}), "spec.gracePeriodSeconds"),
        (&drain, json!({"gracePeriodSeconds": 3_000_000_000_u64}), "spec.gracePeriodSeconds"),
        (&drain, json!({"target": "drained"}), "spec.target"),
        (&drain, json!({"onTimeout": "Force"}), "spec.onTimeout"),
        (&drain, json!({"cordon": "Taint", "onRelease": "KeepCordoned"}), "spec.onRelease"),
        (&drain, json!({"timeout": "1d"}), "spec.timeout"),
        (&drain, json!({"timeout": "0s"}), "spec.timeout"),
        (&drain, json!({"timeout": "-5m"}), "spec.timeout"),
        (&drain, json!({"timeout": "999999999h"}), "spec.timeout"),
        (&drain, json!({"timeout": 30}), "spec.timeout"),
        (&policy, json!({"maxUnavailable": "110%"}), "spec.maxUnavailable"),
        (&policy, json!({"maxUnavailable": "10"}), "spec.maxUnavailable"),
        (&policy, json!({"minAvailable": -1}), "spec.minAvailable"),
        (&policy, json!({"topologyKey": "a zone"}), "spec.topologyKey"),
        (&policy, json!({"windows": []}), "spec.windows"),
        (&policy, window(json!({"days": ["Saturday"]})), "spec.windows[0].days[0]"),
        (&policy, window(json!({"start": "24:00"})), "spec.windows[0].start"),
        (&policy, window(json!({"duration": "169h"})), "duration"),
        (&policy, json!({"nodeSelector": {"matchLabels": {"a pool": "x"}}}), "spec.nodeSelector.matchLabels"),
        (&policy, json!({"nodeSelector": {"matchLabels": {"pool": "a b"}}}), "spec.nodeSelector.matchLabels"),
        (&policy, requirement(json!({"operator": "Equals"})), "matchExpressions[0].operator"),
        (&policy, requirement(json!({"operator": "In"})), "matchExpressions[0].values"),
        (&policy, json!({"rules": [{"action": "Delete"}]}), "spec.rules[0].action"),
        (&policy, json!({"rules": [{"action": "Skip", "order": 1}]}), "spec.rules[0].order"),
        (&policy, json!({"gates": [{"name": "a"}]}), "set exactly one of object, prometheus and pods"),
        (
            &policy,
            json!({"gates": [{"name": "a", "pods": {"selector": {}}, "prometheus": {"query": "up"}}]}),
            "set exactly one of",
        ),
        (
            &policy,
            json!({"gates": [{"name": "a", "pods": {"selector": {}}}, {"name": "a", "pods": {"selector": {}}}]}),
            "spec.gates[1]",
        ),
        (&policy, object_gate(json!({"name": null})), "set exactly one of name and selector"),
        (&policy, object_gate(json!({"selector": {}})), "set exactly one of name and selector"),
        (&policy, object_gate(json!({"kind": "Secret"})), "a gate may not read Secrets"),
        (&policy, object_gate(json!({"name": "../secrets/a"})), "spec.gates[0].object.name"),
        (&policy, object_gate(json!({"apiVersion": "../v1"})), "spec.gates[0].object.apiVersion"),
        (&rollout, json!({"nodeSelector": null}), "spec.nodeSelector"),
        (&rollout, json!({"work": {"command": ["true"]}}), "spec.work.image"),
        (&rollout, json!({"maxParallel": 0}), "spec.maxParallel"),
        (&rollout, json!({"maxParallel": "0%"}), "spec.maxParallel"),
        (&rollout, json!({"maxParallel": "many"}), "spec.maxParallel"),
        (&rollout, json!({"canaries": -1}), "spec.canaries"),
        (&rollout, json!({"maxFailures": -1}), "spec.maxFailures"),
        (&rollout, json!({"soak": "1d"}), "spec.soak"),
        (&long_name, json!({}), "at most 63 characters"),
        (&machine, json!({"nodeName": null}), "set nodeName, providerID or both"),
        (&machine, json!({"providerID": ""}), "spec.providerID"),
        (&machine, json!({"drain": {"timeout": "soon"}}), "spec.drain.timeout"),
        (&machine, json!({"volumeDetachTimeout": "10"}), "spec.volumeDetachTimeout"),
        (&machine, json!({"lifecycleHooks": {"preDrain": [hook, hook]}}), "spec.lifecycleHooks.preDrain[1]"),
        (
            &machine,
            json!({"lifecycleHooks": {"preTerminate": [{"name": "a"}]}}),
            "spec.lifecycleHooks.preTerminate[0].owner",
        ),
        (
            &machine,
            json!({"infrastructureRef": {"apiGroup": "kubevirt.io/v1", "kind": "VM", "name": "a"}}),
            "spec.infrastructureRef.apiGroup",
        ),
        (&machine, json!({"infrastructureRef": {"kind": "Node", "name": "a"}}), "spec.infrastructureRef.kind"),
        (&machine, json!({"infrastructureRef": {"kind": "VM", "name": "../nodes/a"}}), "spec.infrastructureRef.name"),
    ] {
        let error = s.lab.api.create(&object.clone().with(spec(fields.clone()))).expect_err(&fields.to_string());
        assert_contains(&error.to_string(), named);
    }
    for bare in [drain, machine] {
        assert_contains(&s.lab.api.create(&bare.with(spec(Value::Null))).unwrap_err().to_string(), "spec");
    }
}

#[test]
fn immutable_fields_cannot_change() {
    let s = Scene::shared();
    let drain = s.create(objects::drain(&s.id, &s.id));
    let machine = s.create(objects::machine(&s.id));
    s.patch(&machine, spec(json!({"providerID": s.id, "infrastructureRef": {"kind": "VM", "name": "a"}})));
    for (object, field, value) in [
        (&drain, "nodeName", json!("b")),
        (&drain, "nodeUID", json!(drain.uid())),
        (&drain, "purpose", json!("Removal")),
        (&drain, "cordon", json!("Taint")),
        (&machine, "nodeName", json!("b")),
        (&machine, "providerID", Value::Null),
        (&machine, "infrastructureRef", json!({"name": "b"})),
        (&machine, "infrastructureRef", Value::Null),
    ] {
        let error = s.lab.api.patch(&object.path(), &spec(json!({field: value}))).unwrap_err().to_string();
        assert!(error.contains(&format!("spec.{field}")) && error.contains("immutable"), "{error}");
    }
}
