//! Loads, watches and checks several stores of different kinds together.
//!
//! A store is a local copy of some objects that a watch keeps up to date. A controller or a command puts the stores
//! that it needs in a [`StoreGroup`], and waits until all of them are loaded before it decides anything.

use decant_core::{Cached, Result};
use futures::{
    StreamExt,
    future::{LocalBoxFuture, join_all, try_join_all},
    stream::{LocalBoxStream, select_all},
};

use super::Store;

/// The methods of a [`Store`] that do not depend on its kind, so that different stores fit in one list.
pub trait AnyStore {
    fn is_loaded(&self) -> bool;
    fn check_current(&self) -> Result<()>;
    fn probe(&self) -> LocalBoxFuture<'_, Result<()>>;
    fn relist(&self) -> LocalBoxFuture<'_, Result<()>>;
    fn follow(&self) -> LocalBoxFuture<'_, ()>;
    fn changes(&self) -> LocalBoxStream<'static, ()>;
}

impl<T: Cached> AnyStore for Store<T> {
    fn is_loaded(&self) -> bool {
        self.is_loaded()
    }

    fn check_current(&self) -> Result<()> {
        self.check_current()
    }

    fn probe(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async {
            match self.client.probe(&self.query).await {
                Err(error) if self.is_optional && error.is_unknown_kind() => Ok(()),
                probed => probed,
            }
        })
    }

    fn relist(&self) -> LocalBoxFuture<'_, Result<()>> {
        Box::pin(async { self.relist().await.map(drop) })
    }

    fn follow(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.follow())
    }

    fn changes(&self) -> LocalBoxStream<'static, ()> {
        Box::pin(self.notices().map(drop))
    }
}

pub struct StoreGroup<'a>(pub Vec<&'a dyn AnyStore>);

impl StoreGroup<'_> {
    /// Checks that each store's objects can be listed, without loading them.
    pub async fn probe(&self) -> Result<()> {
        for store in &self.0 {
            store.probe().await?;
        }
        Ok(())
    }

    /// Lists the objects of every store from the API server.
    pub async fn relist(&self) -> Result<()> {
        try_join_all(self.0.iter().map(|store| store.relist())).await.map(drop)
    }

    /// Keeps every store up to date by watching, for as long as the future is polled.
    pub async fn follow(&self) {
        join_all(self.0.iter().map(|store| store.follow())).await;
    }

    /// Whether every store has been listed. Nothing may be decided until then, because an empty store looks like an
    /// empty cluster.
    pub fn are_loaded(&self) -> bool {
        self.0.iter().all(|store| store.is_loaded())
    }

    /// Returns a stream that has an item for each change of any of the stores from now on.
    pub fn changes(&self) -> LocalBoxStream<'static, ()> {
        select_all(self.0.iter().map(|store| store.changes())).boxed_local()
    }

    /// Returns when every store has loaded, however many tries that takes.
    pub async fn loaded(&self) {
        let mut changes = self.changes();
        while !self.are_loaded() {
            changes.next().await;
        }
    }

    /// Fails while any store may be out of date.
    pub fn check_current(&self) -> Result<()> {
        self.0.iter().try_for_each(|store| store.check_current())
    }
}
