//! The connections of one event loop.

use std::mem;

use slab::Slab;

use super::Connection;
use crate::core::ids::ConnectionId;

#[derive(Default)]
pub(crate) struct Connections {
    /// A slot is empty while its connection is being served.
    slots: Slab<Option<Box<Connection>>>,
    unflushed: Vec<ConnectionId>,
}

impl Connections {
    pub(crate) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Makes an empty slot, for `put_back`.
    pub(crate) fn reserve_slot(&mut self) -> u32 {
        self.slots.insert(None) as u32
    }

    /// Frees the slot of a connection that was taken.
    pub(crate) fn free_slot(&mut self, id: ConnectionId) {
        self.slots.remove(id.slot as usize);
    }

    pub(crate) fn in_slot(&mut self, slot: u32) -> Option<&mut Connection> {
        self.slots.get_mut(slot as usize)?.as_deref_mut()
    }

    /// `None` if the connection has closed or moved.
    #[inline]
    pub(crate) fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.in_slot(id.slot).filter(|found| found.id() == id)
    }

    /// Takes a connection out, so that it can be used together with the rest of the loop's state.
    #[inline]
    pub(crate) fn take(&mut self, id: ConnectionId) -> Option<Box<Connection>> {
        let slot = self.slots.get_mut(id.slot as usize)?;
        slot.take_if(|found| found.id() == id)
    }

    /// If it has output, that leaves at the end of the turn.
    #[inline]
    pub(crate) fn put_back(&mut self, mut connection: Box<Connection>) {
        let id = connection.id();
        if !connection.needs_flush && !connection.socket.buffers().1.is_empty() {
            connection.needs_flush = true;
            self.unflushed.push(id);
        }
        self.slots[id.slot as usize] = Some(connection);
    }

    pub(crate) fn has_unflushed(&self) -> bool {
        !self.unflushed.is_empty()
    }

    /// Swaps the list of those with new output for `spare`, which must be empty.
    pub(crate) fn take_unflushed(&mut self, spare: &mut Vec<ConnectionId>) {
        mem::swap(&mut self.unflushed, spare);
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Connection> {
        (self.slots.iter_mut()).filter_map(|(_, slot)| slot.as_deref_mut())
    }
}
