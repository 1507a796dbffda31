//! Doing the controller's work from a command. Only the leader's Lease can tell that no controller is doing it too:
//! its times are from another host's clock, and a Lease that cannot be read says nothing.

use std::{cell::RefCell, time::Duration};

use tokio::time::sleep;

use crate::{
    api::names,
    cluster::{Caches, Cluster, Election, Error, Query, Result, objects::Lease},
};

/// How long a controller waits for a command that dies while it has the Lease.
const LEASE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

pub struct Takeover {
    cluster: Cluster,
    namespace: String,
    election: Election,
    /// Why the Lease cannot be had, other than that a controller has it.
    pub obstacle: RefCell<Option<Error>>,
}

pub enum Turn {
    HasTheLease,
    /// The Lease's namespace is gone, as late in an uninstall, so that nobody can lead.
    NobodyCanLead,
}

impl Takeover {
    pub async fn new(caches: &Caches) -> Self {
        // With a wrong --namespace this would take a Lease that nobody wants. Not everyone may look in all namespaces.
        let leases = caches.cluster.list::<Lease>(Query::LEASES.named(names::LEADER_LEASE)).await.unwrap_or_default();
        let in_use = leases.iter().filter(|lease| lease.holder().is_some()).map(|lease| &lease.meta.namespace);
        let namespace = in_use.min_by_key(|namespace| **namespace != caches.namespace).unwrap_or(&caches.namespace);
        let election = Election::new(&caches.cluster, namespace, LEASE);
        Self { cluster: caches.cluster.clone(), namespace: namespace.clone(), election, obstacle: RefCell::default() }
    }

    /// Returns once no controller can be writing.
    pub async fn await_turn(&self) -> Turn {
        while let Err(error) = self.election.enter().await {
            if error.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.name == self.namespace) {
                return Turn::NobodyCanLead;
            }
            if error.refusal().is_some_and(|refusal| refusal.causes.iter().any(|cause| cause == "NamespaceTerminating"))
            {
                // The Lease has just been deleted, and its holder may not know yet.
                sleep(LEASE).await;
                return Turn::NobodyCanLead;
            }
            self.obstacle.replace(Some(error));
            sleep(RETRY).await;
        }
        self.obstacle.take();
        self.election.win().await;
        Turn::HasTheLease
    }

    /// Runs `work` on caches whose writes stop if the Lease is lost.
    pub async fn run(&self, turn: Turn, work: impl AsyncFnOnce(&Caches) -> Result<()>) -> Result<()> {
        match turn {
            Turn::NobodyCanLead => work(&Caches::new(&self.cluster, &self.namespace)).await,
            Turn::HasTheLease => {
                let caches = Caches::new(&self.cluster.behind(self.election.fence().clone()), &self.namespace);
                tokio::select! {
                    () = self.election.hold() => Err(Error::NotLeader),
                    done = work(&caches) => done,
                }
            }
        }
    }

    /// Gives the Lease back, if this has it. Otherwise it runs out.
    pub async fn end(self) {
        let _ = self.election.resign().await;
    }
}
