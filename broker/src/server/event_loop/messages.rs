//! What one event loop sends to another, and what it does with what it gets.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use acklog_replication::membership::{Bulletin, Relay};
use acklog_replication::metadata::Changes;
use acklog_replication::replica::LoopId;
use crossbeam::channel::Sender;

use super::EventLoop;
use crate::api::notes::Note;
use crate::core::coordinator;
use crate::metrics::{Depth, Page};
use crate::server::ServerError;
use crate::server::clients::{Client, Parked};

/// How often to look again at a loop that is stuck, or whose mailbox is full.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(5);

pub(in crate::server) enum Message {
    /// From the first loop to each other one.
    Bulletin(Bulletin),
    /// To the first loop.
    Relay(Relay),
    Note(Note),
    Coordinator(coordinator::Message),
    /// A connection that moves here.
    Client(Box<Client>),
    /// Passes through every loop, so one that is stuck fails the health check.
    Scrape(Depth, Box<Page>, Sender<Page>),
}

impl EventLoop {
    /// Acts on what other loops have sent. It may rest on metadata that is still on its way here,
    /// and then waits for that.
    pub(super) fn read_messages(&mut self) -> Result<(), ServerError> {
        for _ in 0..self.inbox.len() {
            match self.inbox.pop_front() {
                Some(Message::Bulletin(bulletin)) => {
                    self.service.node.membership().handle_bulletin(bulletin);
                    self.service.bulletins += 1;
                    self.carry_out_effects()?;
                    self.clients.wake_for_disk();
                }
                other => self.inbox.extend(other),
            }
        }
        if self.service.is_behind() {
            return Ok(());
        }
        while let Some(message) = self.inbox.pop_front() {
            match message {
                Message::Bulletin(_) => unreachable!("they were taken first"),
                Message::Relay(relay) => self.service.node.membership().handle_relay(relay),
                Message::Note(note) => self.read_note(note),
                Message::Coordinator(message) => {
                    let service = &mut self.service;
                    service.groups.receive(message, &mut service.node, self.now);
                }
                Message::Client(client) => self.welcome(*client),
                Message::Scrape(depth, page, answer) => self.scrape(depth, *page, answer),
            }
        }
        Ok(())
    }

    /// Sends what this turn has for other loops.
    pub(super) fn send_messages(&mut self) {
        if self.service.node.event_loop() == LoopId::FIRST {
            self.publish(Changes::default());
        } else if let Some(relay) = self.service.node.membership().take_relay() {
            self.post.send(LoopId::FIRST, Message::Relay(relay));
        }
        for (to, note) in self.clients.waits.notes.drain(..) {
            self.post.send(to, Message::Note(note));
        }
        self.post.flush(|to| self.service.commons.wake(to));
    }

    /// The count rises before anybody can learn of the news, and a loop serves nobody while it is
    /// behind the count. So no client sees the broker's metadata go backwards.
    pub(super) fn publish(&mut self, changes: Changes) {
        let (commons, node) = (&self.service.commons, &mut self.service.node);
        if commons.loops().len() > 1
            && let Some(bulletin) = node.membership().bulletin(changes, self.now.instant)
        {
            self.service.bulletins += 1;
            commons.bulletins.store(self.service.bulletins, SeqCst);
            for to in commons.loops().skip(1) {
                self.post.send(to, Message::Bulletin(bulletin.clone()));
            }
            self.post.flush(|to| commons.wake(to));
        }
    }

    /// Withholds the broker's heartbeats while another loop is stuck, as on a hung disk.
    pub(super) fn watch_other_loops(&mut self) {
        let limit = self.service.settings.heartbeat_interval;
        let stuck = self.service.commons.stuck_loop(limit, self.now.instant);
        if let (Some(id), false) = (stuck, self.is_silent) {
            tracing::warn!("event loop {id} has been stuck for over {limit:?}; pausing heartbeats");
        }
        self.is_silent = stuck.is_some();
        self.service.node.membership().set_silent(self.is_silent);
    }

    /// Adds this loop's share, and passes the page on.
    pub(super) fn scrape(&mut self, depth: Depth, mut page: Page, answer: Sender<Page>) {
        let (node, meters) = (&self.service.node, &self.service.meters);
        if depth == Depth::Metrics {
            page.shares.push(meters.share(node, self.clients.len()));
        }
        match (self.service.commons.loops()).find(|&next| next > node.event_loop()) {
            Some(next) => (self.post).send(next, Message::Scrape(depth, Box::new(page), answer)),
            None => drop(answer.send(page)),
        }
    }

    fn read_note(&mut self, note: Note) {
        match note {
            Note::Append(append) => self.guests.add(append),
            Note::Watch(watch) => self.watches.add(watch),
            Note::Unwatch(client) => self.watches.remove(client),
            Note::Subscribe(client, place, partition) => {
                self.subscriptions.add(client, place, partition);
                self.clients.touch(client, place);
            }
            Note::Unsubscribe(client) => self.subscriptions.remove(client),
            Note::Touch(client, place) => self.clients.touch(client, place),
            Note::Delete(delete) => {
                let deleting = delete.carry_out(&mut self.service.node);
                let note = (deleting.client.event_loop, Note::Deleting(deleting));
                self.clients.waits.notes.push(note);
            }
            Note::Settled(settled) => self.settle(settled),
            Note::Appended(appended) => {
                let id = appended.client();
                if let Some((client, waits)) = self.clients.get(id) {
                    let outcome = appended.enter(&mut client.pipeline, &mut self.scratch);
                    waits.wake(client);
                    if let Err(error) = outcome {
                        self.end(id, error.into());
                    }
                }
            }
            Note::Reading(reading) => {
                if let Some((client, waits)) = self.clients.get(reading.client)
                    && let Some(Parked::Fetch(fetch)) = &mut client.parked
                {
                    fetch.take_reading(reading);
                    waits.wake(client);
                }
            }
            Note::Deleting(deleting) => {
                if let Some((client, waits)) = self.clients.get(deleting.client)
                    && let Some(Parked::Deletion(_, deletion)) = &mut client.parked
                {
                    deletion.enter(deleting);
                    waits.wake(client);
                }
            }
        }
    }
}
