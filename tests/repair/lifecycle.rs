//! The course of a repair: the drain, the steps, the return, and the end at a person.

use super::*;

#[test]
fn a_lasting_fault_is_repaired_and_one_that_comes_back_gets_the_next_step_and_then_a_person() {
    let s = Scene::own();
    s.allow_steps();
    let (node, _other) = (s.node("a"), s.node("b"));
    let pod = s.pod("web", &node, none());
    let policy = s.repair_policy(json!({"steps": [reboot(), from_outside("exit 0")], "healthyFor": "1h"}));
    let set_healthy_for = |duration| s.patch(&policy, spec(json!({"healthyFor": duration})));
    for (step, work) in [(1, &["reboot"][..]), (2, &["reboot", "exit 0"])] {
        set_healthy_for("1h");
        s.report_fault(&node, "True");
        s.repair_is(&policy, &node, "Recovering", &format!("after step {step}; the detector has until"));
        assert!(s.find(&pod).is_none());
        s.report_fault(&node, "False");
        s.repair_is(&policy, &node, "Recovering", "returns to service at");
        assert!(s.now(&node).is_cordoned());
        set_healthy_for("1s");
        s.is_back_in_service(&node);
        assert_eq!(s.work_on(&node), work);
        s.kill_controller();
        s.start_controller(&[]);
    }

    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Failed", "every step has been tried");
    s.event(&node, "RepairFailed", "decant repair release");
    let failed = format!("decant_repair_nodes{{policy=\"{}\",state=\"failed\"}}", s.id);
    s.wait("the gauge", || (s.controller().metric(&failed).unwrap() == Some(1.)).then_some(()));
    s.report_fault(&node, "False");
    s.give_it_time();
    assert!(s.now(&node).is_cordoned() && s.work_on(&node).len() == 2);

    set_healthy_for("1h");
    s.report_fault(&node, "True");
    s.paste(&s.status(&node), "try every step again");
    s.repair_is(&policy, &node, "Recovering", "after step 1");
    s.decant(&["repair", "release", node.name()]).ok();
    s.is_back_in_service(&node);
    s.is_left_alone(&policy, &node, "a person has released it");
    assert_eq!(s.work_on(&node), ["reboot", "exit 0", "reboot"]);
    assert_contains(&s.decant(&["history", node.name()]).ok(), &format!("RepairPolicy {}", s.id));
    s.decant(&["repair", "release", node.name()]).fails(2, "no RepairPolicy is repairing");

    s.report_fault(&node, "False");
    s.remove(&policy);
    s.until(&node, |now| marks(now)[1] == marks(&node)[1] && marks(now)[2] == marks(&node)[2]);
    assert!(s.lab.api.list(objects::ROLLOUTS).unwrap().is_empty());
    kept_its_promises(&s);
}

#[test]
fn an_unreachable_host_passes_over_its_host_step_and_is_restarted_from_outside() {
    let s = Scene::shared();
    let (node, _other) = (s.node("a"), s.node("b"));
    s.pod("web", &node, none());
    let trigger = json!({"condition": {"type": "Ready", "status": ["Unknown", "False"]}, "for": "1s"});
    let steps = [reboot(), from_outside("exit 0").with(json!({"reboot": true}))];
    let policy = s.repair_policy(json!({"triggers": [trigger], "steps": steps}));
    s.set_ready_since(&node, "Unknown", 60);
    s.repair_is(&policy, &node, "Repairing", "waiting for its return");
    s.patch_status(&node, json!({"nodeInfo": {"bootID": "after the power cycle"}}));
    s.set_ready(&node, "True");
    s.is_back_in_service(&node);
    assert_eq!(s.work_on(&node), ["exit 0"]);
}

#[test]
fn a_repair_that_begins_during_a_brief_outage_waits_for_the_host_and_does_not_give_up() {
    let s = Scene::shared();
    let (node, _other) = (s.node("a"), s.node("b"));
    let policy = s.repair_policy(json!({"steps": [{"work": step("exit 0")}]}));
    s.set_ready(&node, "Unknown");
    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Drained", "has been NotReady for less than a minute");
    s.set_ready(&node, "True");
    s.repair_is(&policy, &node, "Recovering", "");
    assert_eq!(s.work_on(&node), ["exit 0"]);
}

#[test]
fn a_node_whose_work_failed_is_not_returned_although_its_trigger_clears_and_a_release_uncordons_it() {
    let s = Scene::shared();
    let node = s.node("a");
    let policy = s.repair_policy(json!({"steps": [{"work": step("exit 3 no such device")}]}));
    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Failed", "no such device");
    s.report_fault(&node, "False");
    s.give_it_time();
    assert!(s.now(&node).is_cordoned());
    s.paste(&s.decant(&["repair", "status", &s.id]).ok(), "return it to service");
    s.is_back_in_service(&node);
}

#[test]
fn a_step_whose_trigger_clears_before_its_work_begins_is_withdrawn_and_does_not_count() {
    let s = Scene::shared();
    let node = s.node("a");
    let policy =
        s.repair_policy(json!({"steps": [{"work": step("reboot").with(json!({"image": objects::MISSING_IMAGE}))}]}));
    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Repairing", "Preparing");
    s.report_fault(&node, "False");
    s.is_back_in_service(&node);
    s.until(&node, |node| objects::repair_of(node, &s.id).is_null());
    assert!(s.work_on(&node).is_empty());
}

#[test]
fn a_host_that_its_step_re_images_keeps_its_repair_and_its_count_of_steps() {
    let s = Scene::shared();
    let node = s.node_with("a", annotated(objects::AFTER_REBOOT, "re-imaged"));
    let policy = s.repair_policy(json!({"steps": [reboot()], "healthyFor": "1h"}));
    s.report_fault(&node, "True");
    s.gone(&node);
    s.repair_is(&policy, &node, "Recovering", "returns to service at");
    let new = s.lab.api.get(&node.path()).unwrap().unwrap();
    assert!(new.is_cordoned() && objects::repair_of(&new, &s.id)["stepsTried"] == 1, "{new}");
    s.patch(&policy, spec(json!({"healthyFor": "1s"})));
    s.is_back_in_service(&new);
}

#[test]
fn a_host_that_registers_again_after_its_step_has_failed_gets_the_next_step_and_loses_its_cordon() {
    let s = Scene::shared();
    let (node, _other) = (s.node("a"), s.node("b"));
    let first = from_outside("exit 0").with(json!({"reboot": true, "returnTimeout": "5s"}));
    let policy = s.repair_policy(json!({"steps": [first, from_outside("exit 3 still broken")]}));
    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Repairing", "waiting for its return");
    let rollout = format!("{}/{}", objects::ROLLOUTS, objects::repair_of(&s.now(&node), &s.id).text("/rollout"));
    s.delete(&node);
    s.until(&s.lab.api.get(&rollout).unwrap().unwrap(), |rollout| !rollout.each("/status/failures").is_empty());
    let new = s.node_with("a", json!({"status": {"conditions": [objects::ready("False")]}}));
    s.repair_is(&policy, &new, "Failed", "still broken");
    s.decant(&["repair", "release", new.name()]).ok();
    s.is_back_in_service(&new);
}

#[test]
fn a_retry_resumes_a_drain_that_gave_up_before_any_step_runs() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &node);
    let policy = s.repair_policy(json!({"drain": {"timeout": "1h", "onTimeout": "GiveUp"}}));
    s.report_fault(&node, "True");
    let drain = s.wait("the repair's NodeDrain", || s.drains_of(&node).pop());
    s.reports(&drain, "Blocked");
    s.patch_status(&drain, json!({"startedAt": minutes_ago(61)}));
    s.repair_is(&policy, &node, "Failed", "its drain gave up after 1h");
    let status = s.decant(&["repair", "status", &s.id]).ok();
    assert!(!status.contains("not valid"), "{status}");
    s.delete(&budget);
    s.give_it_time();
    assert!(s.is_untouched(&pod));
    s.decant(&["repair", "retry", node.name()]).ok();
    s.gone(&pod);
}

#[test]
fn deleting_the_policys_crd_keeps_the_cordon_of_a_faulty_node_and_missing_rights_are_explained() {
    let s = Scene::own();
    let (node, _other) = (s.node("a"), s.node("b"));
    let policy = s.repair_policy(json!({"steps": [reboot()]}));
    s.report_fault(&node, "True");
    s.repair_is(&policy, &node, "Drained", "decant may not run steps; allow that with: decant manifests");
    s.lab.kubectl(&["delete", "crd", "repairpolicies.decant.dev"]).unwrap();
    s.until(&node, |node| node["metadata"]["annotations"].is_null());
    assert!(s.now(&node).is_cordoned() && s.drains_of(&node).is_empty());
}
