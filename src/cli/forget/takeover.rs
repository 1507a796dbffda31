//! Doing the controller's work from a command. Only the leader's Lease can tell that no controller is doing it too:
//! its times are from another host's clock, and a Lease that cannot be read says nothing.

use std::{cell::RefCell, time::Duration};

use decant_api::names;
use decant_core::{Error, Result};
use decant_runtime::{Client, Election, Lease};
use tokio::time::sleep;

use crate::{cli::connection::Connection, cluster::Cluster, controllers::drain::LOADS_FOR_RELEASE};

/// How long a controller waits for a command that dies while it has the Lease.
const LEASE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

pub struct Takeover {
    client: Client,
    namespace: String,
    election: Election,
    /// Why the Lease cannot be had, other than that a controller has it.
    pub obstacle: RefCell<Option<Error>>,
}

pub enum LeaseOutcome {
    HasTheLease,
    /// The Lease's namespace is gone, as late in an uninstall, so that nobody can lead.
    NobodyCanLead,
}

impl Takeover {
    pub async fn new(Connection { client, namespace: given }: &Connection) -> Self {
        // With a wrong --namespace this would take a Lease that nobody wants. Not everyone may look in all namespaces.
        let leases = client.list::<Lease>(Lease::query().named(names::LEADER_LEASE)).await.unwrap_or_default();
        let in_use = leases.iter().filter(|lease| lease.holder().is_some()).map(|lease| &lease.meta.namespace);
        let namespace = in_use.min_by_key(|namespace| *namespace != given).unwrap_or(given);
        let election = Election::new(client, namespace, names::LEADER_LEASE, LEASE);
        Self { client: client.clone(), namespace: namespace.clone(), election, obstacle: RefCell::default() }
    }

    /// Returns once no controller can be writing.
    pub async fn wait_for_lease(&self) -> LeaseOutcome {
        while let Err(error) = self.election.try_acquire().await {
            if error.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.name == self.namespace) {
                return LeaseOutcome::NobodyCanLead;
            }
            if error.refusal().is_some_and(|refusal| refusal.causes.iter().any(|cause| cause == "NamespaceTerminating"))
            {
                // The Lease has just been deleted, and its holder may not know yet.
                sleep(LEASE).await;
                return LeaseOutcome::NobodyCanLead;
            }
            self.obstacle.replace(Some(error));
            sleep(RETRY).await;
        }
        self.obstacle.take();
        self.election.acquire().await;
        LeaseOutcome::HasTheLease
    }

    /// Runs `work` on stores whose writes stop if the Lease is lost.
    pub async fn run(&self, lease: LeaseOutcome, work: impl AsyncFnOnce(&Cluster) -> Result<()>) -> Result<()> {
        let work =
            async |client: &Client| work(&Cluster::load(client, &self.namespace, LOADS_FOR_RELEASE).await?).await;
        match lease {
            LeaseOutcome::NobodyCanLead => work(&self.client).await,
            LeaseOutcome::HasTheLease => {
                let client = self.client.with_leader_check(self.election.leader_check().clone());
                tokio::select! {
                    () = self.election.keep_renewing() => Err(Error::NotLeader),
                    done = work(&client) => done,
                }
            }
        }
    }

    /// Gives the Lease back, if this has it. Otherwise it runs out.
    pub async fn end(self) {
        let _ = self.election.release().await;
    }
}
