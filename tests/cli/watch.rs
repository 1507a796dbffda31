//! `decant status --watch`, in a real pseudo-terminal and in a pipe.

use std::{io::BufRead, process::Stdio};

use decant_lab::terminal::Terminal;

use crate::support::*;

fn in_zone(zone: &str) -> Value {
    labelled("topology.kubernetes.io/zone", zone)
}

#[track_caller]
fn shows(terminal: &Terminal, parts: &[&str]) -> String {
    terminal.until(|text| parts.iter().all(|part| text.contains(part))).unwrap()
}

#[track_caller]
fn ends_restored(s: &Scene, terminal: &Terminal) {
    assert!(terminal.wait().unwrap().success());
    s.wait("the terminal to be restored", || terminal.is_restored().unwrap().then_some(()));
}

#[test]
fn the_screen_follows_the_cluster_and_the_terminal_explains_a_blocker_and_changes_nothing() {
    let s = Scene::own();
    let [a, b, c, last] = [("a", "east"), ("b", "east"), ("c", "west"), ("d", "west")]
        .map(|(short, zone)| s.node_with(short, in_zone(zone)));
    s.policy(json!({"maxUnavailable": 2}));
    let (_, budget) = s.guarded_pod("db", &a);
    let proxy = s.lab.proxy_as(&s.lab.user_token("operator")).unwrap();
    let mut command =
        s.lab.command(DECANT.as_ref(), &s.lab.kubeconfig_for(&proxy.url, &s.lab.user_token("operator")).unwrap());
    let terminal = Terminal::run(command.args(["status", "--watch"]), 80, 24).unwrap();
    shows(
        &terminal,
        &["4 nodes", "zone east ..\nzone west ..\n. in service 4", "No deletion, drain, rollout or repair"],
    );
    assert!(!terminal.is_restored().unwrap());

    s.reports(&s.drain(&a, none()), "Blocked");
    s.reports(&s.drain(&c, json!({"reason": "BIOS \u{1b}]0;owned\u{7}\u{9b}2J"})), "Drained");
    s.queued(&s.drain(&last, none()), "");
    s.rollout(json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": b.name()}}, "paused": true}));
    let legend = "! needs a person 1  O out of service 1  q queued 1  . in service 1";
    shows(
        &terminal,
        &[
            "east !.\nzone west Oq\n",
            legend,
            "[----------] 0%",
            "Blocked",
            "0/1 pods",
            "BudgetUnsatisfiable",
            "Queued #1",
            "DrainPolicy",
        ],
    );
    let stuck = terminal.screen().cell(1, 10).unwrap().clone();
    assert_eq!((stuck.contents(), stuck.fgcolor()), ("!", vt100::Color::Idx(1)));

    terminal.resize(150, 40).unwrap();
    let wide = shows(&terminal, &[&"─".repeat(150), r"for: BIOS \u{1b}]0;owned", "q quit"]);
    assert!(wide.lines().nth(39).unwrap().contains("q quit"), "{wide}");
    assert!(!terminal.raw().contains("\u{1b}]0") && !terminal.raw().contains('\u{9b}'));

    proxy.set_rule(|_| Fault::Stall);
    proxy.stall_watches("");
    shows(&terminal, &["STALE: last known to be current at", "east !."]);
    proxy.heal();
    terminal.until(|text| !text.contains("STALE")).unwrap();

    // The node that needs a person is selected without any key.
    terminal.press("\r").unwrap();
    shows(&terminal, &[&format!("Node {} waits for:", a.name()), "To ", "kubectl", "Esc back"]);
    terminal.press("\r\u{1b}[B\r").unwrap();
    shows(&terminal, &[&format!("decant  Node {}", c.name())]);
    terminal.press("\rk\r").unwrap();
    shows(&terminal, &["waits for:"]);
    s.delete(&budget);
    terminal.until(|text| text.contains("Drained") && !text.contains("waits for:")).unwrap();
    terminal.press("q").unwrap();
    ends_restored(&s, &terminal);
    shows(&terminal, &[a.name(), "Drained"]);

    let requests = s.lab.audit("operator").unwrap();
    assert!(requests.iter().any(|request| request.is("watch", "nodes")));
    assert!(requests.iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())));
}

#[test]
fn the_terminal_is_restored_after_ctrl_c_and_after_each_signal_and_works_without_colour() {
    let s = Scene::shared();
    let node = s.node("a");
    s.reports(&s.drain(&node, none()), "Drained");
    let mut command = s.command(&["status", "-w", node.name()]);
    command.env("NO_COLOR", "1");
    for signal in [None, Some(Signal::TERM), Some(Signal::INT), Some(Signal::HUP), Some(Signal::QUIT)] {
        let terminal = Terminal::run(&command, 80, 24).unwrap();
        shows(&terminal, &["Active nodes (1)", &format!(">O {}", node.name())]);
        assert!(!terminal.raw().contains("38;5;"));
        terminal.resize(1, 1).unwrap();
        signal.map_or_else(|| terminal.press("\u{3}"), |signal| terminal.signal(signal)).unwrap();
        ends_restored(&s, &terminal);
    }
}

#[test]
fn five_thousand_nodes_fit_in_80_by_24_and_the_long_queue_leaves_room_for_the_stuck_node() {
    let s = Scene::without_install_on(decant_lab::Options { install: true, bare: true, ..Default::default() });
    let node = |n: usize| objects::node(&format!("node-{n:04}")).with(in_zone(&format!("zone-{}", n % 3)));
    s.lab.store_all((0..5000).map(node)).unwrap();
    s.lab.await_crds().unwrap();
    s.lab.api.create_all((0..150).map(|n| objects::drain(&format!("d{n}"), &format!("node-{n:04}")))).unwrap();
    let stuck = s.create(objects::drain("stuck", "node-4321"));
    let blocker = json!({"pod": {"namespace": "shop", "name": "db", "uid": "1"}, "reason": "WebhookDenied", "needsAction": true, "since": minutes_ago(9), "message": "no"});
    s.patch_status(&stuck, json!({"admittedAt": minutes_ago(9), "blockers": [blocker]}));

    let terminal = Terminal::run(&s.command(&["status", "--watch"]), 80, 24).unwrap();
    let text = shows(
        &terminal,
        &[
            "5000 nodes",
            "no decant controller is running",
            ">! node-4321",
            "WebhookDenied shop/db",
            "of 150)",
            "q quit",
        ],
    );
    let map: String = text.lines().skip(2).take(6).collect();
    assert!(map.contains("zone-2") && map.matches('!').count() == 1, "{text}");
    terminal.press("G").unwrap();
    shows(&terminal, &[">q node-0149", "-150 of 150)", "! node-4321"]);
}

#[test]
fn a_pipe_and_json_get_one_line_for_each_change_and_a_closed_pipe_ends_the_command() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    s.decant(&["status", "-w", "-o=yaml"]).fails(2, "use -o json");
    let drain = s.reports(&s.drain(&node, json!({"reason": "two\nlines \u{9b}"})), "Blocked");
    let watch = |flags: &[&str]| s.command(&[&["status", "--watch", node.name()], flags].concat());
    let [words, json] = [&[][..], &["-o=json"]].map(|flags| s.lab.sandbox.spawn("watch", &mut watch(flags)).unwrap());
    let mut piped = watch(&[]).stdout(Stdio::piped()).spawn().unwrap();
    let first = std::io::BufReader::new(piped.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_contains(
        &first,
        &format!("Node {} Blocked, needs a person, 0/1 pods gone: BudgetUnsatisfiable", node.name()),
    );
    let both_print = |in_words: &str, in_json: &str| {
        s.wait(in_words, || (words.log().contains(in_words) && json.log().contains(in_json)).then_some(()));
    };
    both_print("Blocked", "NeedsPerson");
    s.delete(&budget);
    both_print(r"Drained, 1/1 pods gone: for: two lines \u{9b}", r"two\nlines \u009b");
    s.remove(&drain);
    both_print(&format!("Node {} InService", node.name()), "InService");

    let lines: Vec<Value> = json.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let without_time: Vec<_> = lines.into_iter().map(|line| line.with(json!({"time": null}))).collect();
    assert!(without_time.windows(2).all(|pair| pair[0] != pair[1]), "{without_time:#?}");
    assert!(s.wait("the piped command to end", || piped.try_wait().unwrap()).success());
}
