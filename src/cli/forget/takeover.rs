//! Lets `decant forget` and `decant undo` do the controller's work when no controller is running. That work is to undo
//! the changes that deleted NodeDrains made to their Nodes, and to remove those NodeDrains' finalizers.
//!
//! The command takes the leader's Lease first, because holding the Lease is the only proof that no controller is doing
//! the same work. Reading the Lease is not enough: its timestamps come from another host's clock, and a Lease that
//! cannot be read proves nothing.

use std::{cell::RefCell, time::Duration};

use decant_api::names;
use decant_core::{Error, Result};
use decant_runtime::{Client, Election, Lease};
use tokio::time::sleep;

use crate::{cli::connection::Connection, cluster::Cluster, controllers::drain::LOADS_FOR_RELEASE};

/// The duration of the Lease, which is how long a controller has to wait if this command dies while holding the Lease.
const LEASE: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);

/// This command's attempt to become the leader.
pub struct Takeover {
    client: Client,
    namespace: String,
    election: Election,
    /// The last error that kept the command from taking the Lease. That a controller holds the Lease is not an error.
    pub obstacle: RefCell<Option<Error>>,
}

pub enum LeaseOutcome {
    HasTheLease,
    /// The Lease's namespace is gone or terminating, as happens late in an uninstall, so no controller can lead.
    NobodyCanLead,
}

impl Takeover {
    pub async fn new(Connection { client, namespace: given }: &Connection) -> Self {
        // With a wrong --namespace, the command would take a Lease that no controller competes for, so look for a Lease
        // that is in use. A failed list is ignored, because not every user may list Leases in all namespaces.
        let leases = client.list::<Lease>(Lease::query().named(names::LEADER_LEASE)).await.unwrap_or_default();
        let in_use = leases.iter().filter(|lease| lease.holder().is_some()).map(|lease| &lease.meta.namespace);
        // The given namespace wins if its Lease has a holder, because `false` sorts first.
        let namespace = in_use.min_by_key(|namespace| *namespace != given).unwrap_or(given);
        let election = Election::new(client, namespace, names::LEADER_LEASE, LEASE);
        Self { client: client.clone(), namespace: namespace.clone(), election, obstacle: RefCell::default() }
    }

    /// Returns once no controller can be writing, because this command holds the Lease or nobody can hold it.
    pub async fn wait_for_lease(&self) -> LeaseOutcome {
        // `try_acquire` also succeeds if a controller has the Lease, so this loop only waits out errors. The call to
        // `acquire` below waits until the Lease is this command's.
        while let Err(error) = self.election.try_acquire().await {
            if error.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.name == self.namespace) {
                return LeaseOutcome::NobodyCanLead;
            }
            if error.refusal().is_some_and(|refusal| refusal.causes.iter().any(|cause| cause == "NamespaceTerminating"))
            {
                // The Lease has just been deleted, and the leader may not have noticed yet.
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

    /// Runs `work`. If this command holds the Lease, the Lease is renewed meanwhile, and writes stop if the Lease is
    /// lost.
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

    /// Gives the Lease up, if this command holds it. If that write fails, the Lease expires by itself.
    pub async fn end(self) {
        let _ = self.election.release().await;
    }
}
