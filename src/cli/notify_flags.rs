//! The flags of `decant run` that turn notifications on. The URL comes from a file, because a flag or an environment
//! variable would show the secret to anyone who can read the pod.

use std::path::PathBuf;

use decant_api::Duration;

use super::{
    failure::{Failure, Outcome},
    flags,
};
use crate::notifications::{NotifySettings, Receiver};

#[derive(clap::Args)]
#[command(next_help_heading = "Notifications")]
pub struct NotifyFlags {
    /// A file with the URL of an incoming webhook of Slack or Mattermost, to which decant posts what needs a person
    #[arg(
        id = "notify_url_file",
        long = "notify-url-file",
        env = "DECANT_NOTIFY_URL_FILE",
        hide_env_values = true,
        value_name = "FILE"
    )]
    url_file: Option<PathBuf>,
    /// How long something has to need a person before a notification is sent
    #[arg(long = "notify-after", env = "DECANT_NOTIFY_AFTER", default_value = "5m", value_parser = flags::duration, value_name = "DURATION")]
    after: Duration,
    /// The name by which notifications call this cluster
    #[arg(long = "notify-cluster-name", env = "DECANT_NOTIFY_CLUSTER_NAME", value_name = "NAME")]
    cluster_name: Option<String>,
}

impl NotifyFlags {
    /// Returns `None` if notifications are turned off.
    pub fn settings(self) -> Outcome<Option<NotifySettings>> {
        let receiver = self.url_file.map(Receiver::new).transpose();
        let receiver = receiver.map_err(|cause| Failure::BadInput(format!("cannot use --notify-url-file: {cause}")))?;
        Ok(receiver.map(|receiver| NotifySettings { receiver, after: self.after, cluster_name: self.cluster_name }))
    }
}
