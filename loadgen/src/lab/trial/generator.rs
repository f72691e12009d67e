//! A trial's load, wherever it runs.

use std::time::{Duration, Instant};

use acklog_protocol::security::Connector;

use crate::lab::context::Lab;
use crate::lab::error::Error;
use crate::lab::hosts::{LoadCounts, LoadSpec, SharedLoad};
use crate::load::Load;
use crate::results::Repeat;

pub(super) enum Generator {
    Here(Load),
    OnHosts(SharedLoad),
}

impl Generator {
    /// Generators on hosts have their own `security`, so that no secret travels.
    pub fn start(lab: &Lab, order: &LoadSpec, security: Connector) -> Result<Self, Error> {
        match lab.hosts.start_load(order, &|| lab.check_interrupt())? {
            Some(load) => Ok(Self::OnHosts(load)),
            None => Ok(Self::Here(Load::start(
                &order.options(security),
                &order.workload,
            )?)),
        }
    }

    pub fn window_opens(&self) -> Instant {
        match self {
            Self::Here(load) => load.window_opens(),
            Self::OnHosts(load) => load.window_opens(),
        }
    }

    pub fn counts(&self) -> Result<LoadCounts, Error> {
        match self {
            Self::Here(load) => Ok(LoadCounts::of(load)),
            Self::OnHosts(load) => load.counts(),
        }
    }

    /// Waits at most `timeout` for every record to have its outcome, and says whether it has.
    pub fn wait(&self, timeout: Duration) -> Result<bool, Error> {
        match self {
            Self::Here(load) => Ok(load.wait(timeout)),
            Self::OnHosts(load) => {
                std::thread::sleep(timeout);
                Ok(!load.counts()?.is_sending)
            }
        }
    }

    pub fn stop(&self) -> Result<(), Error> {
        match self {
            Self::Here(load) => load.stop(),
            Self::OnHosts(load) => load.stop()?,
        }
        Ok(())
    }

    pub fn finish(self, lab: &Lab, after_faults: bool) -> Result<Repeat, Error> {
        match self {
            Self::Here(load) => Ok(load.finish(after_faults)?.into()),
            Self::OnHosts(load) => load.finish(after_faults, &|| lab.check_interrupt()),
        }
    }
}
