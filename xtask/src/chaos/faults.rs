//! This module defines the faults of the chaos test, and injects them. It runs two replicas of decant, each of which
//! reaches the API server through its own proxy, so that a fault can affect the requests of a single replica.

use std::{path::Path, thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use decant_lab::{
    Lab,
    assist::{FLAGS, Service},
    controller::Controller,
    etcd::Restore,
    history::History,
    objects::{self, NODES, Object},
    process::Signal,
    promises,
    proxy::{Call, Fault, Proxy},
    wait,
    wall_clock::WallClock,
};
use fastrand::Rng;
use serde_json::json;

/// A short Lease keeps the faults short. With a still shorter one, a leader on a busy machine loses its Lease again
/// before it has reloaded its stores, and the round makes no progress.
const LEASE: Duration = Duration::from_secs(6);

/// This is the name of the control-plane Node that no round deletes.
pub const ANCHOR: &str = "anchor";

/// An affliction is one kind of fault. The faults of requests, connections and processes affect the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affliction {
    Errors,
    LostReplies,
    StalledRequests,
    StalledWatches,
    SilentConnections,
    Killed,
    Stopped,
    Frozen,
    CutOff,
    ApiServerRestarted,
    EtcdRestored(Restore),
    /// Someone removes decant's cordons while no replica is running.
    CordonsLifted,
    /// The control-plane Node [`ANCHOR`] is unreachable for a few seconds, while other control-plane nodes may be
    /// waiting to be removed.
    PeerDown,
    /// The leader's wall clock is set ten minutes ahead or behind, and is not set back when the fault ends.
    ClockStepped,
    Fleet(FleetFault),
}

/// A fleet fault affects the nodes or a rollout's workers, and not the replicas of decant. A worker is a
/// `decant rollout start` process that runs a command for each node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FleetFault {
    /// Every Node is unreachable for a moment.
    Blip,
    /// Hosts reboot on their own while they are waiting for a worker to start their work.
    StrayReboots,
    WorkersKilled,
    WorkersDoubled,
}

impl Affliction {
    const LOTS: u8 = 40;

    pub fn draw(rng: &mut Rng) -> Self {
        Self::of_lot(rng.u8(..Self::LOTS))
    }

    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = (0..Self::LOTS).map(Self::of_lot).collect();
        all.dedup();
        all
    }

    /// Returns whether this fault is likely to make the leader lose its Lease.
    pub fn moves_the_lease(self) -> bool {
        !matches!(
            self,
            Self::Errors
                | Self::LostReplies
                | Self::StalledWatches
                | Self::PeerDown
                | Self::ClockStepped
                | Self::Fleet(_)
        )
    }

    /// Maps a number below [`Self::LOTS`] to a fault. A fault that has more numbers is drawn more often.
    fn of_lot(lot: u8) -> Self {
        match lot {
            0..=2 => Self::Errors,
            3..=5 => Self::LostReplies,
            6 => Self::StalledRequests,
            7..=8 => Self::StalledWatches,
            9 => Self::SilentConnections,
            10..=12 => Self::Killed,
            13..=14 => Self::Stopped,
            15..=16 => Self::Frozen,
            17..=18 => Self::CutOff,
            19 => Self::ApiServerRestarted,
            20 => Self::EtcdRestored(Restore::Plain),
            21 => Self::EtcdRestored(Restore::Bumped),
            22..=24 => Self::CordonsLifted,
            25..=27 => Self::PeerDown,
            28..=30 => Self::ClockStepped,
            31..=33 => Self::Fleet(FleetFault::Blip),
            34..=35 => Self::Fleet(FleetFault::StrayReboots),
            36..=37 => Self::Fleet(FleetFault::WorkersKilled),
            _ => Self::Fleet(FleetFault::WorkersDoubled),
        }
    }
}

pub struct Replicas<'a> {
    lab: &'a Lab,
    decant: &'a Path,
    all: Vec<(Proxy, Controller)>,
    /// Each replica has its own wall clock, as if the replicas ran on different hosts.
    clocks: [WallClock; 2],
    ending: Ending,
    /// The API server reaches assist's webhook through this.
    service: Service,
}

/// This setting says which replicas a fault may terminate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Either,
    /// The first replica's process lives through the whole run, so that a leak in decant would show.
    OnlyTheSecond,
}

impl<'a> Replicas<'a> {
    /// Starts both replicas. The first replica speaks HTTP/2 to its proxy, and the second speaks HTTP/1.
    pub fn start(lab: &'a Lab, decant: &'a Path, ending: Ending) -> Result<Self> {
        let clocks = [WallClock::new(lab)?, WallClock::new(lab)?];
        let mut replicas = Self { lab, decant, all: Vec::new(), clocks, ending, service: lab.install_assist(decant)? };
        for proxy in [lab.http2_proxy()?, lab.proxy()?] {
            let controller = replicas.spawn(replicas.all.len(), &proxy)?;
            replicas.all.push((proxy, controller));
        }
        replicas.update_endpoints()?;
        Ok(replicas)
    }

    fn update_endpoints(&self) -> Result<()> {
        self.service.route_to(self.all.iter().map(|(_, controller)| controller))
    }

    fn spawn(&self, replica: usize, proxy: &Proxy) -> Result<Controller> {
        let flags = [&format!("--lease-duration={LEASE:?}"), "--serve-machines=openshift", FLAGS[0], FLAGS[1]];
        let controller =
            self.lab.spawn_controller_with(Some(&self.clocks[replica]), self.decant, &proxy.url, &flags)?;
        controller.await_log("started")?;
        Ok(controller)
    }

    fn await_leader(&self, replica: usize) -> Result<()> {
        wait::until("a replica to lead", || Ok(self.all[replica].1.leads().then_some(())))
    }

    pub fn decant(&self) -> &'a Path {
        self.decant
    }

    pub fn first(&self) -> &Controller {
        &self.all[0].1
    }

    pub fn let_the_first_lead(&mut self) -> Result<()> {
        self.all[1].1.stop()?;
        self.await_leader(0)?;
        self.all[1].1 = self.spawn(1, &self.all[1].0)?;
        self.update_endpoints()
    }

    fn let_the_second_lead(&self) -> Result<()> {
        self.all[0].1.signal(Signal::STOP);
        let led = self.await_leader(1);
        self.all[0].1.signal(Signal::CONT);
        led
    }

    /// Injects `affliction` around a call of `work`, which gives decant something to do. Depending on its kind, the
    /// fault begins before or after that call. An etcd restore undoes the work, so `work` is then called again. `crowd`
    /// starts more pods, and is called while decant's cordons are lifted.
    pub fn afflict(
        &mut self,
        affliction: Affliction,
        rng: &mut Rng,
        history: &History,
        work: impl Fn() -> Result<()>,
        crowd: impl Fn() -> Result<()>,
    ) -> Result<()> {
        use Affliction::*;
        let leader = if matches!(affliction, Killed | Stopped) && self.ending == Ending::OnlyTheSecond {
            self.let_the_second_lead().map(|()| 1)?
        } else {
            self.all.iter().position(|(_, controller)| controller.leads()).unwrap_or(0)
        };
        let (proxy, controller) = &self.all[leader];
        let mut dice = rng.fork();
        // The faults sleep for these random durations instead of waiting for a condition, because the timing of a fault
        // is part of the experiment. No sleep here waits for a result.
        let (moment, spell) = (Duration::from_millis(rng.u64(..400)), Duration::from_millis(rng.u64(500..2000)));
        let mut sometimes = |one_in: u8, fault: fn(&mut Rng) -> Fault| {
            let mut dice = dice.fork();
            proxy.set_rule(move |_: &Call| if dice.u8(..one_in) == 0 { fault(&mut dice) } else { Fault::None });
        };
        let mut backup = None;
        match affliction {
            Errors => sometimes(5, |dice| Fault::Status([429, 500, 503][dice.usize(..3)])),
            LostReplies => sometimes(4, |_| Fault::LoseReply),
            StalledRequests => sometimes(40, |_| Fault::Stall),
            StalledWatches => {
                proxy.stall_watches(["/nodes?", "/pods?", "/nodedrains?", "/machines?", "watch"][rng.usize(..5)])
            }
            EtcdRestored(how) => backup = Some((self.lab.back_up_etcd()?, how)),
            PeerDown => self.set_anchor("Unknown")?,
            _ => {}
        }
        work()?;
        let comes_midway = matches!(
            affliction,
            SilentConnections | Killed | Stopped | Frozen | CutOff | ApiServerRestarted | ClockStepped
        );
        sleep(if comes_midway { moment } else { spell });
        match affliction {
            Errors | LostReplies | StalledRequests | StalledWatches | Fleet(_) => {}
            ClockStepped => {
                self.clocks[leader].set_ahead(if rng.bool() { 10 } else { -10 })?;
                sleep(spell);
            }
            SilentConnections => proxy.silence_open_connections(),
            Killed | Stopped => {
                controller.signal(if affliction == Killed { Signal::KILL } else { Signal::TERM });
                controller.wait()?;
                self.all[leader].1 = self.spawn(leader, proxy)?;
            }
            Frozen => {
                controller.signal(Signal::STOP);
                sleep(LEASE + spell);
                controller.signal(Signal::CONT);
            }
            CutOff => {
                proxy.set_rule(|_| Fault::Refuse);
                proxy.stall_watches("");
                sleep(LEASE + spell);
            }
            ApiServerRestarted | EtcdRestored(_) => {
                // The proxies refuse decant's requests until the watches that record the history have reconnected, so
                // that the history misses nothing that decant does.
                self.all.iter().for_each(|(proxy, _)| proxy.set_rule(|_| Fault::Refuse));
                // An etcd restore discards part of the history, so the history is checked before the restore.
                promises::check(history, &[])?;
                if let Some((backup, how)) = backup {
                    self.lab.restore_etcd(backup, how)?;
                    history.changes()?;
                    work()?;
                } else {
                    self.lab.compact_etcd()?;
                    self.lab.stop_api_server();
                    self.lab.start_api_server()?;
                }
                history.changes()?;
            }
            CordonsLifted => self.lift_cordons_unseen(crowd, spell)?,
            PeerDown => {
                sleep(LEASE);
                self.set_anchor("True")?;
            }
        }
        for (proxy, controller) in &self.all {
            proxy.heal();
            ensure!(controller.exit_status().is_none(), "a replica ended by itself:\n{}", controller.log());
        }
        self.update_endpoints()
    }

    fn set_anchor(&self, ready: &str) -> Result<()> {
        let status = json!({"status": {"conditions": [objects::ready(ready)]}});
        self.lab.api.patch(&format!("{NODES}/{ANCHOR}/status"), &status).map(drop)
    }

    /// Stops both replicas, removes the cordons that decant has added, calls `crowd`, and starts the replicas again
    /// after `spell`. A replica that must not be terminated is frozen with SIGSTOP instead.
    fn lift_cordons_unseen(&mut self, crowd: impl Fn() -> Result<()>, spell: Duration) -> Result<()> {
        let spared = usize::from(self.ending == Ending::OnlyTheSecond);
        self.all[spared..].iter().try_for_each(|(_, controller)| controller.stop())?;
        for (_, controller) in &self.all[..spared] {
            controller.signal(Signal::STOP);
            // After this sleep, the requests that the frozen replica had already sent have reached the API server, and
            // the replica's Lease has expired.
            sleep(LEASE);
        }
        for node in self.lab.api.list(NODES)? {
            let added = node["metadata"]["annotations"]["decant.dev/added"].as_str().unwrap_or_default();
            let taints: Vec<_> =
                node.each("/spec/taints").iter().filter(|taint| taint["key"] != "decant.dev/cordoned").collect();
            if added.contains("unschedulable") {
                self.lab.api.patch(&node.path(), &json!({"spec": {"unschedulable": false}}))?;
            } else if added.contains("cordon-taint") {
                self.lab.api.patch(&node.path(), &json!({"spec": {"taints": taints}}))?;
            }
        }
        crowd()?;
        sleep(spell);
        self.all[..spared].iter().for_each(|(_, controller)| controller.signal(Signal::CONT));
        for replica in spared..self.all.len() {
            self.all[replica].1 = self.spawn(replica, &self.all[replica].0)?;
        }
        Ok(())
    }

    /// Returns the last lines of each replica's log, for the error message of a failed round.
    pub fn last_words(&self) -> String {
        let tail = |(_, controller): &(Proxy, Controller)| {
            let log = controller.log();
            let lines: Vec<_> = log.lines().collect();
            lines[lines.len().saturating_sub(12)..].join("\n")
        };
        self.all.iter().map(tail).collect::<Vec<_>>().join("\n\n")
    }
}
