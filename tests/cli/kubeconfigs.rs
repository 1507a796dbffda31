//! Kubeconfigs, credentials and networks that kubectl copes with.

use std::{
    fs,
    net::TcpListener,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use crate::support::*;

fn edited(s: &Scene, name: &str, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut kubeconfig: Value = serde_json::from_slice(&fs::read(&s.lab.kubeconfig).unwrap()).unwrap();
    edit(&mut kubeconfig);
    s.lab.sandbox.write(&s.name(name), kubeconfig.to_string()).unwrap()
}

fn as_user(s: &Scene, user: Value, args: &[&str]) -> Command {
    let mut command = s.command(args);
    command.env("KUBECONFIG", edited(s, "kubeconfig", |kubeconfig| kubeconfig["users"][0]["user"] = user));
    command
}

const PRINT_TOKEN: &str = r#"printf '{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "%s"}}'"#;

/// A user whose exec plugin is this shell script.
fn plugin(script: &str, arguments: Value) -> Value {
    let args = [&[json!("-c"), json!(script)], arguments.each("")].concat();
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never", "command": "/bin/sh", "args": args}})
}

fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

#[test]
fn files_are_merged_as_kubectl_merges_them() {
    let s = Scene::shared();
    let node = s.node("a");
    let with = |paths: String| run(s.command(&["plan", node.name()]).env("KUBECONFIG", paths));
    let blank = s.lab.sandbox.write(&s.name("blank"), "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n").unwrap();
    for first in ["missing", blank.to_str().unwrap(), ""] {
        with(format!("{first}:{}", s.lab.kubeconfig.display())).ok();
    }
    with("missing:absent".to_owned()).fails(2, "missing");
    with(blank.display().to_string()).fails(2, "current context");
}

#[test]
fn a_default_kubeconfig_that_cannot_be_read_is_named() {
    let home = tempfile::tempdir().unwrap();
    let status = || run(Command::new(DECANT).arg("status").env_clear().env("HOME", home.path()));
    status().fails(2, "no kubeconfig found");
    std::fs::create_dir_all(home.path().join(".kube/config")).unwrap();
    status().fails(2, ".kube/config");
}

#[test]
fn a_token_file_may_end_in_a_newline() {
    let s = Scene::shared();
    let token = s.lab.sandbox.write(&s.name("token"), s.lab.user_token("operator") + "\n").unwrap();
    run(&mut as_user(&s, json!({"tokenFile": token}), &["plan", s.node("a").name()])).ok();
}

#[test]
fn the_environments_proxy_is_not_for_loopback_but_a_kubeconfigs_is() {
    let s = Scene::shared();
    let node = s.node("a");
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    for no_proxy in ["", "*.example.com,", "*"] {
        run(s.command(&["plan", node.name()]).envs([("HTTPS_PROXY", &*url), ("NO_PROXY", no_proxy)])).ok();
    }
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());

    let proxied = edited(&s, "proxied", |kubeconfig| kubeconfig["clusters"][0]["cluster"]["proxy-url"] = url.into());
    let plan = s.lab.sandbox.spawn("plan", s.command(&["plan", node.name()]).env("KUBECONFIG", proxied)).unwrap();
    let mut tunnels = 0;
    let status = s.wait("the plan, through the proxy", || {
        if let Ok((client, _)) = proxy.accept() {
            tunnel(client, s.lab.server.trim_start_matches("https://"));
            tunnels += 1;
        }
        plan.exit_status()
    });
    assert!(status.success() && tunnels > 0, "{}", plan.log());
}

/// Serves one HTTP CONNECT, to `server` whatever it asks for.
fn tunnel(client: std::net::TcpStream, server: &str) {
    use std::io::{BufRead, BufReader, Write};
    BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
    (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let server = std::net::TcpStream::connect(server).unwrap();
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        std::thread::spawn(move || {
            std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(std::net::Shutdown::Both))
        });
    }
}

#[test]
fn a_command_waits_out_a_429_on_each_of_its_requests() {
    let s = Scene::shared();
    let node = s.node("a");
    let proxy = s.lab.proxy_as(&s.lab.user_token("operator")).unwrap();
    let kubeconfig = s.lab.kubeconfig_for(&proxy.url, "any").unwrap();
    for command in ["plan", "drain", "status", "release"] {
        let mut throttled = std::collections::HashSet::new();
        proxy.set_rule(move |call| {
            if throttled.insert((call.method.clone(), call.uri.clone())) { Fault::Status(429) } else { Fault::None }
        });
        run(s.command(&[command, node.name()]).env("KUBECONFIG", &kubeconfig)).ok();
    }
}

#[test]
fn an_exec_plugin_runs_once_for_a_command_and_again_when_its_token_is_refused() {
    let s = Scene::shared();
    let node = s.node("a");
    let (runs, good) = (s.lab.sandbox.path(&s.name("runs")), s.lab.user_token("operator"));
    for (first, expected) in [(&*good, 1), ("revoked", 2)] {
        fs::write(&runs, "").unwrap();
        let script = format!(r#"[ -s "$0" ] && shift; echo >> "$0"; {PRINT_TOKEN} "$1""#);
        run(&mut as_user(&s, plugin(&script, json!([runs, first, good])), &["drain", node.name()])).ok();
        assert_eq!(fs::read_to_string(&runs).unwrap().lines().count(), expected, "{first}");
    }
}

#[test]
fn a_token_that_is_revoked_in_the_middle_of_a_drain_is_replaced_by_one_slow_login() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    let account = s.create(objects::object("v1", "ServiceAccount", &s.id, "person"));
    s.lab
        .kubectl(&[
            "create",
            "clusterrolebinding",
            &s.id,
            "--clusterrole=decant-operator",
            &format!("--serviceaccount={}:person", s.id),
        ])
        .unwrap();
    let token = s.lab.account_token(&s.id, "person").unwrap();
    let (file, old) =
        (s.lab.sandbox.write(&s.name("token"), &token).unwrap(), s.lab.kubeconfig_for(&s.lab.server, &token).unwrap());
    let runs = s.lab.sandbox.write(&s.name("runs"), "").unwrap();
    let script = format!(r#"[ -s "$0" ] && pause=17; echo >> "$0"; sleep ${{pause:-0}}; {PRINT_TOKEN} "$(cat "$1")""#);
    let drain = s
        .lab
        .sandbox
        .spawn("drain", &mut as_user(&s, plugin(&script, json!([runs, file])), &["drain", node.name()]))
        .unwrap();
    s.reports(&s.drain_of(&node), "Blocked");
    fs::write(&file, s.lab.user_token("operator")).unwrap();
    s.delete(&account);
    s.wait("the token to be refused", || {
        run(s.command(&["plan", node.name()]).env("KUBECONFIG", &old)).stderr.contains("credentials").then_some(())
    });
    s.delete(&budget);
    assert!(drain.wait().unwrap().success(), "{}", drain.log());
    assert_eq!(fs::read_to_string(&runs).unwrap().lines().count(), 2);
}

#[test]
fn an_expired_oidc_token_is_refreshed() {
    /// Its claims are `{"exp":1}`.
    const EXPIRED: &str = "e30.eyJleHAiOjF9.c2ln";
    let s = Scene::shared();
    let fresh = s.lab.account_token("decant-system", "decant").unwrap();
    let issuer = s.lab.serve_https(move |request| match request.uri().path() {
        "/token" => {
            String::from_utf8_lossy(request.body()).contains("refresh_token=again").then(|| json!({"id_token": fresh}))
        }
        _ => Some(json!({"token_endpoint": format!("https://{}/token", request.headers()["host"].to_str().ok()?)})),
    });
    let issuer = issuer.unwrap();
    let config = json!({"idp-issuer-url": issuer.url, "client-id": "decant", "client-secret": "s", "id-token": EXPIRED, "refresh-token": "again"});
    let mut status = as_user(&s, json!({"auth-provider": {"name": "oidc", "config": config}}), &["status"]);
    run(status.env("SSL_CERT_FILE", s.lab.sandbox.path("ca.crt"))).ok();
}

#[test]
fn a_drain_on_a_silent_connection_ends_at_ctrl_c_or_its_wait_timeout() {
    for (timeout, words) in [("1h", "detached from"), ("10s", "is not drained after 10s")] {
        let s = Scene::shared();
        let node = s.node("a");
        let (_, budget) = s.guarded_pod("db", &node);
        let proxy = s.lab.proxy_as(&s.lab.user_token("operator")).unwrap();
        let mut command = s.command(&["drain", node.name(), "--wait-timeout", timeout]);
        command.env("KUBECONFIG", s.lab.kubeconfig_for(&proxy.url, "any").unwrap());
        let drain = s.lab.sandbox.spawn("drain", &mut command).unwrap();
        s.wait("progress", || (drain.log().contains("Blocked") || drain.exit_status().is_some()).then_some(()));
        let is_hanging = Arc::new(AtomicBool::new(false));
        let note = is_hanging.clone();
        proxy.set_rule(move |_| {
            note.store(true, Ordering::Relaxed);
            Fault::Stall
        });
        s.delete(&budget);
        if timeout == "1h" {
            s.wait("a request to hang", || is_hanging.load(Ordering::Relaxed).then_some(()));
            drain.signal(Signal::INT);
        }
        assert_eq!(drain.wait().unwrap().code(), Some(1));
        assert_contains(&drain.log(), words);
    }
}

#[test]
fn a_drain_that_never_gets_an_answer_ends_at_its_wait_timeout() {
    let s = Scene::shared();
    let proxy = s.lab.proxy().unwrap();
    proxy.set_rule(|_| Fault::Stall);
    let mut drain = s.command(&["drain", "any", "--wait-timeout=1s"]);
    run(drain.env("KUBECONFIG", s.lab.kubeconfig_for(&proxy.url, "any").unwrap()))
        .fails(1, "no answer from the API server within 1s");
}
