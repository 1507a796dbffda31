//! Runs decant's command line, and shell scripts, against a scene's lab.

use std::{path::Path, process::Command};

use super::*;

impl Scene {
    /// Runs `decant drain` with a short wait until its failure gives this cause. Every run must fail, but a run may time
    /// out before it has learnt the cause.
    #[track_caller]
    pub fn refuses_the_all_clear(&self, node: &Value, cause: &str) {
        self.wait(cause, || {
            let ran = self.decant(&["drain", node.name(), "--wait-timeout=3s"]);
            assert_eq!(ran.code, Some(1), "{ran:?}");
            ran.stderr.contains(cause).then_some(())
        });
    }

    /// Returns a command that runs decant with `args` as the user `operator`.
    pub fn command(&self, args: &[&str]) -> Command {
        let kubeconfig = self.lab.kubeconfig_for(&self.lab.server, &self.lab.user_token("operator")).unwrap();
        let mut command = self.lab.command(Path::new(DECANT), &kubeconfig);
        command.args(args);
        command
    }

    /// Returns a command that runs decant as a new ServiceAccount that is granted only `rights`. Each entry of `rights`
    /// has space-separated resources, which may be in any API group, and the space-separated verbs that are allowed on
    /// those resources.
    pub fn command_with_rights(&self, rights: &[(&str, &str)], args: &[&str]) -> Command {
        let name = self.name(&format!("account{:08x}", fastrand::u32(..)));
        let rule = |(resource, verbs): &(&str, &str)| json!({"apiGroups": ["*"], "resources": resource.split(' ').collect::<Vec<_>>(), "verbs": verbs.split(' ').collect::<Vec<_>>()});
        let rbac = |kind| objects::object("rbac.authorization.k8s.io/v1", kind, "", &name);
        self.create(objects::object("v1", "ServiceAccount", &self.id, &name));
        self.create(rbac("ClusterRole").with(json!({"rules": rights.iter().map(rule).collect::<Vec<_>>()})));
        self.create(rbac("ClusterRoleBinding").with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.id}],
        })));
        let user = format!("--as=system:serviceaccount:{}:{name}", self.id);
        let first = |words: &'_ str| words.split(' ').next().unwrap().to_owned();
        let question = ["auth", "can-i", &first(rights[0].1), &first(rights[0].0), &user];
        self.wait("the rights to apply", || self.lab.kubectl(&question).ok());
        let token = self.lab.account_token(&self.id, &name).unwrap();
        let mut command =
            self.lab.command(Path::new(DECANT), &self.lab.kubeconfig_for(&self.lab.server, &token).unwrap());
        command.args(args);
        command
    }

    pub fn decant(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Returns a command that runs the shell `script` in the root of the checkout, with decant and kubectl on the
    /// `PATH`.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.lab.command(Path::new("/bin/sh"), &self.lab.kubeconfig);
        let own = Path::new(DECANT).parent().unwrap().display();
        let path = format!("{own}:{}:{}", self.lab.bin.display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).current_dir(decant_lab::repository()).args(["-c", script]);
        command
    }

    pub fn status(&self, node: &Value) -> String {
        self.decant(&["status", node.name()]).ok()
    }

    /// Finds the line `To <purpose>...: <command>` in decant's `output`, and runs the command as if a user had pasted
    /// it into a shell. `purpose` only has to match the beginning of the stated purpose. The command must succeed.
    #[track_caller]
    pub fn paste(&self, output: &str, purpose: &str) {
        let offered =
            output.lines().find_map(|line| line.trim().strip_prefix(&format!("To {purpose}"))?.split_once(": "));
        let Some((_, command)) = offered else { panic!("no way to {purpose} in {output}") };
        Ran::from(self.shell(command).output().unwrap()).ok();
    }
}
