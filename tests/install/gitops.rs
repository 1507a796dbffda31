//! The health checks for Argo CD and Flux, on objects that the controller has written.

use std::fs;

use mlua::LuaSerdeExt;

use crate::support::*;

fn shipped(file: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(decant_lab::repository().join("config/gitops").join(file)).unwrap())
        .unwrap()
}

fn by_argo(object: &Value) -> String {
    let (lua, key) = (mlua::Lua::new(), format!("resource.customizations.health.decant.dev_{}", object.text("/kind")));
    lua.globals().set("obj", lua.to_value(object).unwrap()).unwrap();
    lua.load(shipped("argocd-cm.yaml")["data"][key].text("")).eval::<mlua::Table>().unwrap().get("status").unwrap()
}

/// Flux takes the first of the three that holds.
fn by_flux(object: &Value) -> &'static str {
    let (checks, mut context) = (shipped("flux-kustomization.yaml"), cel::Context::default());
    let check = checks.each("/spec/healthCheckExprs").iter().find(|check| check["kind"] == object["kind"]).unwrap();
    for part in ["metadata", "status"] {
        context.add_variable(part, &object[part]).unwrap();
    }
    let holds = |name| {
        cel::Program::compile(check[name].text("")).unwrap().execute(&context).unwrap() == cel::Value::Bool(true)
    };
    let verdicts = [("inProgress", "Progressing"), ("failed", "Degraded"), ("current", "Healthy")];
    verdicts.into_iter().find(|(name, _)| holds(*name)).map_or("Progressing", |(_, verdict)| verdict)
}

#[test]
fn both_tell_healthy_from_waiting_and_from_stuck() {
    // An invalid policy shows in every scenario's status.
    let s = Scene::own();
    s.allow_steps();
    let [empty, blocked, lost, rolled] =
        ["a", "b", "c", "d"].map(|short| s.node_with(short, labelled("own", s.name(short))));
    s.guarded_pod("db", &blocked);
    let rollout = |name: &str, fields| s.create(objects::rollout(&s.name(name), json!({"own": rolled.name()}), fields));
    let phase = |object: Value, phase: &str| s.until(&object, |object| object["status"]["phase"] == phase);
    let (drained, machine) = (s.reports(&s.drain(&empty, none()), "Drained"), s.machine(&lost, none()));
    s.delete(&lost);
    let policy = s.policy(json!({"nodeSelector": {"matchLabels": {"scene": "none"}}}));
    s.patch(&policy, spec(json!({"windows": [{"start": "01:00", "duration": "1h", "timeZone": "Moon/Base"}]})));
    let edited = |object: &Value| object.clone().with(json!({"metadata": {"generation": 99}}));
    for (object, expected) in [
        (edited(&drained), "Progressing"),
        (drained, "Healthy"),
        (s.reports(&s.drain(&blocked, none()), "Blocked"), "Degraded"),
        (machine.clone(), "Healthy"),
        (phase(machine, "Failed"), "Degraded"),
        (policy.clone(), "Healthy"),
        (s.until(&policy, |policy| policy.reason("Valid") == "Invalid"), "Degraded"),
        (phase(rollout("done", json!({"work": step("exit 0")})), "Complete"), "Healthy"),
        (phase(rollout("invalid", json!({"expect": "("})), "Progressing"), "Degraded"),
        (phase(rollout("halted", json!({"work": step("exit 3")})), "Halted"), "Degraded"),
        (phase(rollout("waiting", none()), "Progressing"), "Progressing"),
    ] {
        assert_eq!((by_argo(&object).as_str(), by_flux(&object)), (expected, expected), "{object:#}");
        assert_eq!(by_argo(&object.with(json!({"status": null}))), "Progressing");
    }
}
