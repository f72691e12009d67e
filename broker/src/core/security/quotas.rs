//! Byte-rate quotas for users and client ids, which hold on each broker across all its loops.
//!
//! A request is served whole and then charged. Its reply says how long the debt takes to pay, and
//! until then no Produce, or no Fetch, of those who share the quota is started, on any connection.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use acklog_replication::metadata::{AccessControl, EntityName, QuotaEntity, QuotaKind};

use crate::core::context::RequestContext;

/// A client that has been quiet may use this much of its rate at once.
const BURST: Duration = Duration::from_secs(1);
/// A Fetch reply holds at most this much of its rate, as in Kafka.
const MAX_FETCH_SECONDS: u64 = 10;

/// The accounts of all clients that have a quota and use it.
#[derive(Debug, Default)]
pub(crate) struct QuotaAccounts(Mutex<BTreeMap<AccountKey, Arc<Account>>>);

/// The user and the client id, as far as the quota names them.
type AccountKey = (QuotaKind, Option<String>, Option<String>);
/// The time up to which the rate has been spent.
type Account = Mutex<Instant>;

#[derive(Clone, Debug)]
pub(crate) struct Quota {
    bytes_per_second: u64,
    account: Arc<Account>,
}

/// The quotas that apply to one connection, as last looked up.
#[derive(Default)]
pub(crate) struct ClientQuotas {
    /// What they were looked up in and for. A change of either makes a new one.
    source: Option<(Arc<AccessControl>, Arc<str>)>,
    pub(crate) produce: Option<Quota>,
    pub(crate) fetch: Option<Quota>,
}

impl ClientQuotas {
    #[inline]
    pub(crate) fn refresh(
        &mut self,
        access: &Arc<AccessControl>,
        context: &RequestContext,
        accounts: &QuotaAccounts,
    ) {
        if access.quotas().is_empty() {
            if self.source.is_some() {
                *self = Self::default();
            }
            return;
        }
        let is_current = |(old, id): &(Arc<_>, Arc<_>)| {
            Arc::ptr_eq(old, access) && Arc::ptr_eq(id, &context.client_id)
        };
        if !self.source.as_ref().is_some_and(is_current) {
            *self = Self {
                source: Some((access.clone(), context.client_id.clone())),
                produce: accounts.find(QuotaKind::ProducerByteRate, access, context),
                fetch: accounts.find(QuotaKind::ConsumerByteRate, access, context),
            };
        }
    }
}

impl Quota {
    /// When the next request may start, unless it may now.
    pub(crate) fn blocked_until(&self, now: Instant) -> Option<Instant> {
        Some(*self.spent_until()).filter(|&at| at > now)
    }

    /// Returns the reply's `throttle_time_ms`.
    pub(crate) fn charge(&self, bytes: usize, now: Instant) -> i32 {
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let mut spent_until = self.spent_until();
        *spent_until = (*spent_until).max(now.checked_sub(BURST).unwrap_or(now)) + cost;
        i32::try_from((*spent_until - now).as_millis()).unwrap_or(i32::MAX)
    }

    pub(crate) fn max_fetch_bytes(&self) -> usize {
        self.bytes_per_second.saturating_mul(MAX_FETCH_SECONDS) as usize
    }

    fn spent_until(&self) -> std::sync::MutexGuard<'_, Instant> {
        self.account.lock().expect("no holder panics")
    }
}

impl QuotaAccounts {
    /// Forgets those that no connection uses and that owe nothing.
    pub(crate) fn expire(&self, now: Instant) {
        self.0
            .lock()
            .expect("no holder panics")
            .retain(|_, account| {
                Arc::strong_count(account) > 1
                    || *account.lock().expect("no holder panics") + BURST > now
            });
    }

    /// The most specific quota wins, in Kafka's order. A default gives each name its own account.
    fn find(
        &self,
        kind: QuotaKind,
        access: &AccessControl,
        context: &RequestContext,
    ) -> Option<Quota> {
        let (user, client_id) = (context.user(), &*context.client_id);
        let choices = |name: &str| {
            [
                Some(EntityName::Named(name.to_owned())),
                Some(EntityName::Default),
                None,
            ]
        };
        let mut entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client_id| QuotaEntity {
                user: user.clone(),
                client_id,
            })
        });
        let (rate, entity) =
            entities.find_map(|it| Some((*access.quotas().get(&it)?.get(&kind)?, it)))?;
        let key = (
            kind,
            entity.user.map(|_| user.to_owned()),
            entity.client_id.map(|_| client_id.to_owned()),
        );
        let fresh = context
            .received_at
            .checked_sub(BURST)
            .unwrap_or(context.received_at);
        let mut accounts = self.0.lock().expect("no holder panics");
        Some(Quota {
            bytes_per_second: rate,
            account: accounts
                .entry(key)
                .or_insert_with(|| Arc::new(fresh.into()))
                .clone(),
        })
    }
}
