//! Reading and changing the settings of topics and the cluster.

mod alter;
mod describe;
mod resource;

pub(crate) use alter::{alter_configs, incremental_alter_configs};
pub(crate) use describe::{describe_configs, describe_topic};
pub(crate) use resource::{check_together, min_isr_warning};
