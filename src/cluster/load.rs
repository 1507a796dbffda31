//! Builds a [`Cluster`] for a CLI command. The controller keeps its stores (its local copies of objects) up to date
//! with watches. A command instead lists each kind that it needs once, so that it needs no RBAC rights for the other
//! kinds.

use decant_core::{Cached, Query, Result};
use decant_rules::model::kinds;
use decant_runtime::{Client, Store};

use super::stores::Cluster;

/// Whether a command lists a kind, and what happens if the list fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// The kind is not listed, so `Store::all` and `Store::find` must not be called on its store yet. The command may
    /// still read single objects of it.
    #[default]
    Never,
    /// The kind is listed, and any failure is an error.
    Required,
    /// The kind is listed, and counts as having no objects if its CRD is not installed.
    IfInstalled,
    /// The kind is listed, and counts as having no objects after any failure, such as a missing RBAC right.
    IfReadable,
}

/// What [`Cluster::load`] lists.
#[derive(Clone, Copy, Default)]
pub struct Loads {
    pub nodes: Load,
    pub drains: Load,
    /// This also covers the namespaces, which drain rules can select by. They are listed only if there is a
    /// DrainPolicy, or a NodeDrain with rules.
    pub policies: Load,
    pub budgets: Load,
    pub daemon_sets: Load,
}

impl Load {
    /// Creates a store for `query`, and fills it as this setting says.
    pub async fn store<T: Cached>(self, client: &Client, query: Query) -> Result<Store<T>> {
        let store = Store::new(client, query);
        let store = if self == Self::IfInstalled { store.optional() } else { store };
        self.fill(&store).await?;
        Ok(store)
    }

    async fn fill<T: Cached>(self, store: &Store<T>) -> Result<()> {
        match self {
            Self::Never => {}
            Self::Required | Self::IfInstalled => drop(store.relist().await?),
            Self::IfReadable => store.relist().await.map_or_else(|_| store.assume_empty(), drop),
        }
        Ok(())
    }
}

impl Cluster {
    pub async fn load(client: &Client, namespace: &str, loads: Loads) -> Result<Self> {
        let (nodes, drains, policies, budgets, daemon_sets) = tokio::try_join!(
            loads.nodes.store(client, kinds::nodes()),
            loads.drains.store(client, kinds::drains()),
            loads.policies.store(client, kinds::policies()),
            loads.budgets.store(client, kinds::budgets()),
            loads.daemon_sets.store(client, kinds::daemon_sets()),
        )?;
        let cluster = Self { nodes, drains, policies, budgets, daemon_sets, ..Self::new(client, namespace) };
        let has_drain_rules = cluster.drains.all_if_loaded().iter().flatten().any(|drain| !drain.spec.rules.is_empty());
        if has_drain_rules || cluster.policies.all_if_loaded().is_some_and(|policies| !policies.is_empty()) {
            loads.policies.fill(&cluster.namespaces).await?;
        }
        Ok(cluster)
    }
}
