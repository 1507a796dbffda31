//! The messages that `--notify-url-file` has decant post.

use std::time::Duration;

use decant_lab::chat::{Answer, Chat, SECRET};

use crate::support::*;

fn notifying(after: &str) -> (Scene, Chat, [String; 3]) {
    let s = Scene::without_controller();
    let chat = Chat::start(&s.lab).unwrap();
    let flags = [chat.flag(), format!("--notify-after={after}"), "--log-level=debug".to_owned()];
    s.start_controller(&flags.each_ref().map(String::as_str));
    (s, chat, flags)
}

/// Returns every item that has been accepted so far, as its event and its name without the scene's prefix.
fn items(s: &Scene, chat: &Chat) -> Vec<String> {
    let item = |item: &Value| format!("{} {}", item.text("/event"), item.text("/name").replace(&s.name(""), ""));
    chat.messages().iter().flat_map(|message| message.each("/items").iter().map(item)).collect()
}

/// Waits for the `count`th item, and returns the text of the latest message.
#[track_caller]
fn await_items(s: &Scene, chat: &Chat, count: usize) -> String {
    s.wait("a notification", || (items(s, chat).len() >= count).then_some(()));
    chat.messages().pop().unwrap().text("/text").to_owned()
}

#[test]
fn stuck_drains_share_one_message_that_pings_nobody_and_that_a_new_leader_does_not_repeat() {
    let (s, chat, flags) = notifying("10s");
    let nodes = ["a", "b", "c"].map(|short| s.node(short));
    let budgets = [0, 1, 2].map(|n| s.guarded_pod(&format!("db{n}"), &nodes[n]).1);
    let brief = s.node("brief");
    s.guarded_pod("cache", &brief);
    let brief = s.drain(&brief, none());
    s.reports(&brief, "Blocked");
    s.remove(&brief);
    s.decant(&["drain", nodes[0].name(), nodes[1].name(), nodes[2].name(), "--no-wait", "--reason=<!channel> @here"])
        .ok();

    let text = await_items(&s, &chat, 1);
    assert_eq!(items(&s, &chat), ["NeedsPerson a", "NeedsPerson b", "NeedsPerson c"]);
    assert!(text.starts_with("decant: 3 problems need a person\n"), "{text}");
    assert!(text.contains("&lt;!channel&gt;") && !text.contains('<') && !text.contains("@here"), "{text}");
    assert_contains(&text, &format!("{}/db0 (BudgetUnsatisfiable)", s.id));
    assert_contains(&text, &format!(": decant status {}", nodes[0].name()));

    s.wait("the ledger", || s.lab.api.get(&format!("{LEASES}/decant-notifications")).unwrap());
    s.kill_controller();
    s.start_controller(&flags.each_ref().map(String::as_str));
    s.delete(&budgets[1]);
    assert_contains(&await_items(&s, &chat, 4), &format!("no longer in need of a person: Node {}", nodes[1].name()));
    assert_eq!(items(&s, &chat)[3..], ["Cleared b"]);
}

#[test]
fn a_halt_a_completion_and_a_failed_repair_are_told_without_the_wait_and_despite_a_bad_receiver() {
    let (s, chat, _) = notifying("1s");
    s.allow_steps();
    let node = s.node_with("a", instead_of("work", "exit 7"));
    chat.answer_with(Answer::Throttle(6));
    let rollout = s.rollout(json!({"work": step("exit 0")}));
    s.wait("an attempt", || chat.posts().pop());
    chat.answer_with(Answer::Accept);
    assert_contains(&await_items(&s, &chat, 1), &format!("decant rollout retry {} {}", s.id, node.name()));
    let posts = chat.posts();
    assert!(posts[1].at - posts[0].at >= Duration::from_secs(6), "{posts:?}");

    // The rollout is deleted as soon as it has completed, as a script would do.
    s.patch(&node, instead_of("work", Value::Null));
    s.decant(&["rollout", "retry", &s.id]).ok();
    s.remove(&s.until(&rollout, |rollout| rollout.is("Complete")));
    await_items(&s, &chat, 3);
    let policy = s.repair_policy(json!({"steps": [{"work": step("exit 1")}]}));
    s.report_fault(&node, "True");
    assert_contains(&await_items(&s, &chat, 4), &format!("decant repair release {}", node.name()));
    let mut told = items(&s, &chat);
    told[1..3].sort();
    let of_rollout = ["RolloutHalted", "Cleared", "RolloutComplete"].map(|event| format!("{event} {}", s.id));
    assert_eq!(told, [&of_rollout[..], &["RepairFailed a".to_owned()]].concat());

    chat.answer_with(Answer::Hang);
    s.decant(&["repair", "release", node.name()]).ok();
    s.wait("a post that hangs", || chat.posts().pop().filter(|post| post.answer == Answer::Hang));
    s.reports(&s.drain(&s.node("b"), none()), "Drained");
    s.repair_is(&policy, &node, "Released", "");
    let controller = s.controller();
    assert_eq!(controller.metric(r#"decant_notifications_total{result="failed"}"#).unwrap(), Some(1.));
    assert!(controller.log().contains("HTTP 429") && !controller.log().contains(SECRET));
}

#[test]
fn a_url_file_that_cannot_be_used_is_refused_at_the_start_without_quoting_it() {
    let s = Scene::shared();
    let file = s.lab.sandbox.write(&s.name("url"), format!("chat.example/{SECRET}")).unwrap();
    for (value, cause) in
        [(file.display().to_string(), "not a URL"), (format!("https://chat.example/{SECRET}"), "cannot be read")]
    {
        let ran = s.decant(&["run", "--listen=127.0.0.1:0", "--notify-url-file", &value]);
        assert!(!ran.stderr.contains(SECRET), "{ran:?}");
        ran.fails(2, cause);
    }
}

#[test]
fn a_nodes_next_problem_is_told_too_and_interrupted_work_does_not_clear_when_its_command_runs_again() {
    let (s, chat, _) = notifying("1s");
    let removed = s.create(objects::node(&s.name("removed")));
    s.guarded_pod("db", &removed);
    let machine = s.machine(&removed, annotated("pre-drain.hook.decant.dev/confirm", ""));
    s.delete(&machine);
    assert_contains(&await_items(&s, &chat, 1), "HookPresent");
    s.patch(&machine, annotated("pre-drain.hook.decant.dev/confirm", Value::Null));
    let was_told = |words: &str| chat.messages().iter().any(|message| message.text("/text").contains(words));
    s.wait("the blocker to be told", || was_told("BudgetUnsatisfiable").then_some(()));

    let node = s.node("a");
    let script = "while kill -0 $PPID; do sleep 0.2; done";
    let worker = s.worker(&["--no-reboot"], script);
    s.listed(&s.own_rollout(), "active", &node, "Working", "has been started");
    worker.signal(Signal::KILL);
    s.wait("the doubt to be told", || was_told("Check the host").then_some(()));
    let _again = s.worker(&["--no-reboot"], script);
    s.until(&s.own_rollout(), |rollout| rollout.reason("Complete") == "Progressing");
    s.give_it_time();
    assert!(!items(&s, &chat).contains(&format!("Cleared {}", s.id)));
    s.patch(&node, annotated(WORK, Value::Null));
    s.wait("it to clear", || items(&s, &chat).contains(&format!("Cleared {}", s.id)).then_some(()));
}
