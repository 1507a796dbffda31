//! The manifests, the chart, the manual and the monitoring rules that decant ships.

mod docs;
mod gitops;
mod manifests;
mod monitoring;
mod packaging;
mod schemas;
mod startup;
mod uninstall;
