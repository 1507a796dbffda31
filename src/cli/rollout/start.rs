//! `decant rollout start`: the flags for a rollout's spec, and making or attaching to it.

use decant_api::{
    ControlPlaneOrder, DefaultAction, Duration, DurationOrZero, LabelSelector, NodeCount, NodeRollout, NodeRolloutSpec,
    names,
};
use decant_core::{Custom, stamp};
use decant_rules::model::{Node, kinds};
use decant_runtime::clock;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    dry_run, follow,
    handle::{Handle, RolloutName},
    selector,
    worker::Worker,
};
use crate::{
    cli::{
        connection::ClusterFlags,
        drain_flags::{self, DrainFlags},
        failure::{Failure, Outcome},
        flags::{self, choice},
        liveness::ControllerLiveness,
        output::{self, OutputFormat},
        user,
    },
    controllers::rollout::{self, expect, heartbeat, revision},
};

#[derive(clap::Args)]
#[command(
    mut_arg("timeout", |flag| flag.long("drain-timeout").alias(None).alias("timeout")),
    mut_arg("default_action", |flag| flag.help("How pods go, unless a label or a DrainPolicy says otherwise [default: Stagger]")),
    mut_arg("on_timeout", |flag| flag.help("What happens then. GiveUp fails the node, and DeletePods bypasses disruption budgets [default: Wait]")),
    after_help = "Exit status 0 means that the rollout is Complete, and no node has failed. Ctrl-C detaches, and \
                        work that it cuts short waits for you to retry it or to say that it is done. \
                        Run again, it attaches and applies the flags given."
)]
pub struct Start {
    #[command(flatten)]
    rollout: RolloutName,
    /// The nodes with these labels
    #[arg(long, short = 'l', value_parser = selector::parse, required_unless_present = "all", value_name = "SELECTOR")]
    selector: Option<LabelSelector>,
    /// Every node
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// Make the rollout and return
    #[arg(long)]
    no_wait: bool,
    /// Print the order of the nodes, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, print the NodeRollout instead
    #[arg(long, short, ignore_case = true, requires = "dry_run", value_name = "FORMAT")]
    output: Option<OutputFormat>,
    /// The work. With --image it is the Job's command. Otherwise it runs here for each drained node, with {} replaced by
    /// the node's name, and never through a shell
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    spec: SpecFlags,
    #[command(flatten)]
    how: DrainFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The rollout")]
struct SpecFlags {
    /// The work is done only when the Node has a new boot ID
    #[arg(long)]
    reboot: bool,
    /// The work is done when it exits. A new rollout needs this, --reboot or --expect
    #[arg(long, conflicts_with = "reboot")]
    no_reboot: bool,
    /// A node is done once for each revision, so new work needs a new one [default: 1]
    #[arg(long, value_name = "TEXT")]
    revision: Option<String>,
    /// A node that was done longer ago than this is due again
    #[arg(long, value_parser = flags::duration, value_name = "DURATION")]
    repeat: Option<Duration>,
    /// What is true of `node` once it has had the work
    #[arg(long, value_name = "CEL")]
    expect: Option<String>,
    /// Run the work as a Job with this image
    #[arg(long)]
    image: Option<String>,
    /// Run that Job on the node, privileged, with / at /host
    #[arg(long, requires = "image")]
    host: bool,
    /// How long that Job may take [default: 30m]
    #[arg(long, value_parser = flags::duration, requires = "image", value_name = "DURATION")]
    work_timeout: Option<Duration>,
    /// How many nodes at once, or what percentage [default: 1]
    #[arg(long, value_parser = node_count, value_name = "COUNT")]
    max_parallel: Option<NodeCount>,
    /// How many nodes go one at a time before any others [default: 1]
    #[arg(long, value_name = "COUNT")]
    canaries: Option<usize>,
    /// How long a released node must stay Ready before it counts as done [default: 0s]
    #[arg(long, value_parser = |text: &str| DurationOrZero::try_from(text.to_ascii_lowercase()), value_name = "DURATION")]
    soak: Option<DurationOrZero>,
    /// More failed nodes than this halt it [default: 0]
    #[arg(long, value_name = "COUNT")]
    max_failures: Option<usize>,
    /// How long a node may take to be back, and a workload to recover [default: 30m]
    #[arg(long, value_parser = flags::duration, value_name = "DURATION")]
    return_timeout: Option<Duration>,
    /// When control-plane nodes go [default: Last]
    #[arg(long, value_parser = choice::<ControlPlaneOrder>(), ignore_case = true, value_name = "WHEN")]
    control_plane: Option<ControlPlaneOrder>,
}

fn node_count(text: &str) -> Result<NodeCount, &'static str> {
    let count = NodeCount::try_from(text.parse::<u64>().map_or_else(|_| Value::from(text), Value::from)).ok();
    count.filter(|count| count.of(1) > 0).ok_or("use a number of nodes from 1, or a percentage from 1% to 100%")
}

/// Lays what `given` has over `base`. A null is a flag that was not given.
fn overlay(base: &mut Value, given: Value) {
    match given {
        Value::Null => {}
        Value::Object(fields) => {
            let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
            fields.for_each(|(name, value)| overlay(&mut base[name], value));
        }
        other => *base = other,
    }
}

impl Start {
    fn over(&self, existing: Option<&NodeRolloutSpec>) -> Outcome<NodeRolloutSpec> {
        let (flags, selector) = (&self.spec, self.selector.clone().unwrap_or_default());
        let work =
            json!({"image": flags.image, "command": self.command, "host": flags.host, "timeout": flags.work_timeout});
        let given = json!({
            "reboot": (flags.reboot || flags.no_reboot).then_some(flags.reboot), "revision": flags.revision, "repeat": flags.repeat, "expect": flags.expect,
            "work": flags.image.is_some().then_some(work), "maxParallel": flags.max_parallel, "canaries": flags.canaries,
            "soak": flags.soak, "maxFailures": flags.max_failures, "returnTimeout": flags.return_timeout, "controlPlane": flags.control_plane,
        });
        let new = || json!({"nodeSelector": selector, "drain": {"defaultAction": DefaultAction::Stagger}});
        let mut spec = existing.map_or_else(new, |existing| json!(existing));
        overlay(&mut spec, given);
        let mut spec: NodeRolloutSpec =
            serde_json::from_value(spec).map_err(|error| Failure::BadInput(error.to_string()))?;
        spec.drain = self.how.over(spec.drain);
        let name = &self.rollout.name;
        let objection = if spec.node_selector != selector {
            format!(
                "NodeRollout {name} exists, and selects {:?}; give that selector, or choose another name",
                spec.node_selector.to_string()
            )
        } else if self.is_the_worker() && spec.work.is_some() {
            format!(
                "NodeRollout {name} does its work as a Job, so COMMAND would never run; leave it out, or give --image"
            )
        } else if self.is_the_worker() && self.no_wait {
            "COMMAND runs here, so this command has to stay; leave out --no-wait, or give --image".to_owned()
        } else if let Some(why) = rollout::why_invalid(&spec) {
            why
        } else {
            return Ok(spec);
        };
        Err(Failure::BadInput(objection))
    }

    /// Refuses what would let a node count as done without having had the work.
    fn check_proof(&self, spec: &NodeRolloutSpec, existing: Option<&NodeRollout>) -> Outcome {
        let objection = match existing {
            None if self.spec.reboot || self.spec.no_reboot || self.spec.expect.is_some() => None,
            // The order of the nodes does not depend on it.
            None if self.dry_run && self.output.is_none() => None,
            None => Some(
                "say how the work is proved: --reboot if it restarts the host, --expect for what is true of the Node \
                 afterwards, or --no-reboot if it is over when it exits"
                    .to_owned(),
            ),
            Some(existing) => {
                let by_command = || revision::why_command_changed(existing, &spec.revision, &self.command);
                let by_spec = existing.status.as_ref().and_then(|status| revision::why_changed(spec, status));
                by_spec.or_else(|| self.is_the_worker().then(by_command).flatten())
            }
        };
        objection.map_or(Ok(()), |why| Err(Failure::BadInput(format!("{why}; nothing was changed"))))
    }

    fn is_the_worker(&self) -> bool {
        self.spec.image.is_none() && !self.command.is_empty()
    }

    /// The spec that the rollout is to have, given the one that exists now.
    fn checked_spec(&self, existing: Option<&NodeRollout>) -> Outcome<NodeRolloutSpec> {
        let spec = self.over(existing.map(|existing| &existing.spec))?;
        self.check_proof(&spec, existing).map(|()| spec)
    }

    pub async fn run(self, flags: &ClusterFlags) -> Outcome {
        self.over(None)?;
        let (connection, name) = (&flags.connect().await?, &self.rollout.name);
        let handle = Handle::open(connection, name.clone()).await?;
        let existing = handle.get();
        let spec = self.checked_spec(existing.as_deref())?;
        let nodes = connection.client.list::<Node>(kinds::nodes().selected_by(&spec.node_selector)).await?;
        if let Some(source) = &spec.expect
            && let Some(node) = expect::sample(&connection.client, nodes.iter()).await?
            && let Some(flaw) = expect::flaw(source.clone(), node).await
        {
            return Err(Failure::BadInput(format!("{flaw}; nothing was changed")));
        }
        if let Some(format) = self.output {
            return format.print(&NodeRollout::new(name, spec));
        }
        if nodes.is_empty() && existing.is_none() {
            return Err(Failure::NotDone(format!(
                "no node matches the selector {:?}; nothing was changed",
                spec.node_selector.to_string()
            )));
        }
        if self.dry_run {
            return dry_run::print_order(connection, name, &spec, existing.as_deref(), &nodes).await;
        }
        let worker = if self.is_the_worker() {
            Some(Worker::new(connection, self.command.clone(), &spec.revision).await?)
        } else {
            None
        };
        ControllerLiveness::check_and_warn(connection).await;
        let is_new = existing.is_none() && self.create(&handle, &spec, user::name(&connection.client).await).await?;
        if !is_new {
            self.attach(&handle).await?;
        }
        let has_a_worker = handle.get().is_some_and(|rollout| rollout.is_annotated(&[names::COMMAND]));
        if !has_a_worker && spec.work.is_none() {
            output::note(
                "note: with no COMMAND and no Job, each drained node waits until someone else has done the work",
            );
        }
        if self.no_wait { Ok(()) } else { follow::to_its_end(&handle, worker.as_ref()).await }
    }

    /// The annotations by which this command says that it does the work of `revision`, and that it is running.
    fn worker_annotations(&self, revision: &str) -> Option<[(&'static str, String); 2]> {
        self.is_the_worker().then(|| {
            [
                (names::COMMAND, revision::command_record(revision, &self.command)),
                (names::WORKER_HEARTBEAT, heartbeat::value(revision, clock::now())),
            ]
        })
    }

    /// Returns false if another command has made a rollout of this name first.
    async fn create(&self, handle: &Handle<'_>, spec: &NodeRolloutSpec, user: Option<String>) -> Outcome<bool> {
        let mut rollout = NodeRollout::new(&handle.name, spec.clone());
        let annotations = self.worker_annotations(&spec.revision).into_iter().flatten();
        let annotations = annotations.chain(user.map(|user| (names::USER, user)));
        rollout.annotations_mut().extend(annotations.map(|(key, value)| (key.to_owned(), value)));
        match handle.store.create(&handle.name, &rollout).await {
            Ok(()) => output::line(&format!("NodeRollout {} was made, for revision {}", handle.name, spec.revision))?,
            Err(error) if error.is_conflict() => return Ok(false),
            Err(error) if matches!(error.code(), Some(400 | 422)) => return Err(Failure::BadInput(error.to_string())),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    /// Lays the flags over the rollout as it is now.
    async fn attach(&self, handle: &Handle<'_>) -> Outcome {
        let existing = handle.existing()?;
        let spec = self.checked_spec(Some(&existing))?;
        let mut annotations = json!({});
        match self.worker_annotations(&spec.revision) {
            Some(own) => own.into_iter().for_each(|(key, value)| annotations[key] = value.into()),
            // A new revision with no command is for some other worker.
            None if spec.revision != existing.spec.revision => annotations[names::COMMAND] = Value::Null,
            None => {}
        }
        if existing.spec != spec || self.is_the_worker() {
            let mut fields = json!(spec);
            // These are left out when they are empty, and an earlier value must not stay. Nor must a pause be undone.
            fields["drain"] = drain_flags::replacing_patch(&spec.drain);
            if self.spec.image.is_some() {
                fields["work"]["command"] = json!(self.command);
            }
            fields.as_object_mut().map(|fields| fields.remove("paused"));
            let fields = if existing.spec == spec { json!({}) } else { fields };
            handle.patch(|_| json!({"metadata": {"annotations": annotations}, "spec": fields})).await?;
        }
        output::line(&format!(
            "attached to NodeRollout {}, made at {}, for revision {}",
            handle.name,
            stamp(existing.created()),
            spec.revision
        ))
    }
}
