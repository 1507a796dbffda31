//! `decant needs-drain`, through the binary. No cluster is involved.

use std::process::Command;

use serde_json::{Value, json};

const CHANGE: &str = "--old registries.conf --new machine-config.yaml";
const HAZARD: &str = "registry registry.example.com/apps loses mirror west.example.com/apps";

fn needs_drain(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_decant"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host_config"));
    command.arg("needs-drain").args(arguments.split_whitespace());
    command
}

/// Checks the exit status, and returns standard output and standard error.
fn finish(command: &mut Command, code: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{command:?}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn answer(arguments: &str) -> String {
    let (stdout, stderr) = finish(&mut needs_drain(arguments), 0);
    assert_eq!(stderr, "");
    stdout
}

#[test]
fn it_prints_the_verdict_and_the_reason() {
    assert_eq!(answer(&format!("--action reload-crio {CHANGE}")), format!("drain\n{HAZARD}\n"));
    assert_eq!(
        answer("--action reload-crio --old machine-config.yaml --new registries.conf"),
        "no-drain\nthe registries change only in safe ways\n"
    );
}

#[test]
fn it_prints_json_and_yaml() {
    let json: Value = serde_json::from_str(&answer(&format!("--action special {CHANGE} -o JSON"))).unwrap();
    assert_eq!(json, json!({"drainRequired": true, "reason": HAZARD}));
    assert_eq!(answer("--action none -o Yaml"), "drainRequired: false\nreason: no action disrupts pods\n");
}

#[test]
fn actions_come_repeated_or_several_at_once() {
    for (arguments, verdict) in [
        ("", "drain"),
        ("--action", "drain"),
        ("--action Reboot --action none", "drain"),
        ("--action none reboot", "drain"),
        ("--action None DaemonReload --action reload,restart", "no-drain"),
    ] {
        assert_eq!(answer(arguments).lines().next(), Some(verdict), "{arguments}");
    }
}

#[test]
fn an_allowed_change_warns_on_standard_error() {
    let (stdout, stderr) = finish(needs_drain(CHANGE).args(["--action=special", "--allow-registry-change"]), 0);
    assert_eq!(stdout, format!("no-drain\n--allow-registry-change allows it: {HAZARD}\n"));
    assert_eq!(stderr, format!("warning: skipping a drain although {HAZARD}\n"));
}

#[test]
fn bad_input_gives_no_verdict() {
    for (arguments, message) in [
        ("--action special --allow-registry-change", "give both --old and --new"),
        ("--action special --old registries.conf", "give both --old and --new"),
        ("--action none --old absent --new registries.conf", "absent: cannot read it"),
        ("--action special --old registries.conf --new .", ".: cannot read it"),
        ("--action special --old registries.conf --new /dev/zero", "/dev/zero: it is larger than 16 MiB"),
        ("--action special --old ../../Cargo.toml --new registries.conf --allow-registry-change", "toml: it is not a"),
    ] {
        let (stdout, stderr) = finish(&mut needs_drain(arguments), 2);
        assert_eq!(stdout, "");
        assert!(stderr.contains(message), "{arguments}: {stderr}");
    }
}

#[test]
fn a_file_cannot_steer_the_terminal() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let table = "[[registry]]\nlocation = \"odd\\u001b[2J\\u009b\"\n";
    for (copies, flags, code) in [(1, "", 0), (1, "-o json", 0), (1, "--allow-registry-change", 0), (2, "", 2)] {
        std::fs::write(&file, table.repeat(copies)).unwrap();
        let arguments = format!("--action special {flags} --old /dev/null --new");
        let (stdout, stderr) = finish(needs_drain(&arguments).arg(file.path()), code);
        let shown = stdout + &stderr;
        assert!(shown.contains("registry odd") && !shown.contains(['\u{1b}', '\u{9b}']), "{shown:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = needs_drain(&format!("--action special --allow-registry-change {CHANGE}"));
    finish(command.stdout(writer.try_clone().unwrap()).stderr(writer), 0);
}

#[test]
fn files_that_would_fill_the_memory_are_refused_under_a_cap_and_a_vast_real_one_is_read() {
    let ignition = |toml: &str| {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut gzip, toml.as_bytes()).unwrap();
        let source: Vec<_> = gzip.finish().unwrap().iter().map(|byte| format!("%{byte:02x}")).collect();
        let contents = json!({"compression": "gzip", "source": format!("data:,{}", source.concat())});
        let file = json!({"path": "/etc/containers/registries.conf", "contents": contents});
        json!({"ignition": {"version": "3.4.0"}, "storage": {"files": [file]}}).to_string()
    };
    let lines = |count: usize, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
    let dotted = |count| lines(count, &|number| format!("[t{number}{}]\n", ".a".repeat(70)));
    let real = lines(9_000, &|number| {
        format!(
            "[[registry]]\nlocation = \"r{number}.example.com\"\n[[registry.mirror]]\nlocation = \"m.example.com/{number}\"\n"
        )
    });
    let aliases = format!("a: &a {}\nb: [{}]\n", "x".repeat(4 << 20), "*a, ".repeat(5_000));
    let file = tempfile::NamedTempFile::new().unwrap();
    for (contents, code, words) in [
        (ignition(&dotted(100_000)), 2, "registries.conf in it: it is larger than 1 MiB"),
        (ignition(&dotted(6_000)), 2, "more than 200000 of the characters"),
        (dotted(2_800), 2, "it is not a registries.conf"),
        (format!("{{\"a\": [{}0]}}", "[0],".repeat(4_000_000)), 2, "more than 200000 of the characters"),
        (format!("a: [{}0]", "[0],".repeat(4_000_000)), 2, "invalid YAML"),
        (aliases, 2, "invalid YAML"),
        (real, 0, ""),
    ] {
        std::fs::write(&file, contents).unwrap();
        let mut capped = Command::new("/bin/sh");
        capped.args(["-c", r#"ulimit -v 524288; exec "$0" needs-drain --action special --old "$1" --new "$1""#]);
        let (_, stderr) = finish(capped.arg(env!("CARGO_BIN_EXE_decant")).arg(file.path()), code);
        assert!(stderr.contains(words), "{words}: {stderr}");
    }
}

#[test]
fn an_empty_file_has_no_registries_and_a_warning() {
    let (stdout, stderr) = finish(&mut needs_drain("--action special --old registries.conf --new /dev/null"), 0);
    assert!(
        stdout.starts_with("drain\n") && stderr.contains("/dev/null is empty") && stderr.contains("failed export"),
        "{stdout}{stderr}"
    );
}
