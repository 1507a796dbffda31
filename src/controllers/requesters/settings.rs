//! The requesters' flags of `decant run`.

use decant_api::names;
use decant_core::text;

fn namespace(text: &str) -> Result<String, &'static str> {
    text::is_dns_label(text, 63)
        .then(|| text.to_owned())
        .ok_or("use at most 63 small letters, digits and inner hyphens")
}

#[derive(Clone, Default, clap::Args)]
pub struct RequesterSettings {
    /// The Node annotations to serve drain requests from [default: none]
    #[arg(
        long,
        env = "DECANT_ANNOTATION_PROTOCOLS",
        value_delimiter = ',',
        ignore_case = true,
        value_name = "PROTOCOLS"
    )]
    pub annotation_protocols: Vec<AnnotationProtocol>,
    /// How many failed hosts may be preserved at once
    #[arg(long, env = "DECANT_MAX_PRESERVED", default_value_t = 3, value_name = "COUNT")]
    pub max_preserved: usize,
    /// The namespace of the Jobs that rollouts run
    #[arg(long, env = "DECANT_JOB_NAMESPACE", default_value = names::DEFAULT_JOB_NAMESPACE, value_parser = namespace, value_name = "NAME")]
    pub job_namespace: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum AnnotationProtocol {
    Openshift,
    Deckhouse,
}
