//! Changes to ACLs, SCRAM users and client quotas.

use super::draft::Draft;
use crate::metadata::{AccessChange, AdminReply, Done, FeatureLevel, Record, RefusalKind};

/// Of all three together, encoded. They travel in every image, and it must fit in a frame.
const MAX_ACCESS_BYTES: usize = 16 << 20;

impl Draft<'_> {
    pub(super) fn change_access(&mut self, changes: &[AccessChange]) -> AdminReply {
        let mut bytes = encoded_bytes(self.image.access());
        let change = |change: &AccessChange| {
            (self.image).require_level(FeatureLevel::V2, "Storing ACLs, users and quotas")?;
            if change.adds() {
                bytes += encoded_bytes(change);
                if bytes > MAX_ACCESS_BYTES {
                    return Err(RefusalKind::PolicyViolation.because(format!(
                        "ACLs, SCRAM users and quotas may take {MAX_ACCESS_BYTES} bytes in all. \
                         Delete some, or use prefixed ACLs."
                    )));
                }
            }
            self.push(Record::ChangeAccess(change.clone()));
            Ok(Done::default())
        };
        changes.iter().map(change).collect()
    }
}

fn encoded_bytes(value: &impl serde::Serialize) -> usize {
    let size = postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default());
    size.expect("counting cannot fail")
}
