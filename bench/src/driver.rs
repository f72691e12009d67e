//! A log driven the way a broker's event loop drives it.

use std::path::Path;
use std::sync::Arc;

use acklog_engine::{
    AppendError, Finished, LeaderEpoch, Log, LogConfig, Now, OsDisk, SyncBackend, Workers,
};

pub fn open(dir: &Path, config: LogConfig) -> Log {
    Log::open(Arc::new(OsDisk), dir, config, Now::read())
        .expect("the log opens")
        .0
}

pub struct Driver {
    pub log: Log,
    pub now: Now,
    /// How often an append had to wait for space.
    pub stalls: u64,
    workers: Workers<()>,
    finished: Vec<Finished<()>>,
    jobs_out: usize,
}

impl Driver {
    pub fn new(dir: &Path, config: LogConfig, backend: SyncBackend) -> Self {
        let workers = Workers::with_backend(backend).expect("threads start");
        assert_eq!(
            workers.backend(),
            backend,
            "a figure must not carry the wrong label"
        );
        Self {
            log: open(dir, config),
            now: Now::read(),
            stalls: 0,
            workers,
            finished: Vec::new(),
            jobs_out: 0,
        }
    }

    #[inline]
    pub fn append(&mut self, batch: &mut [u8]) {
        while let Err(refusal) = self.log.append(batch, LeaderEpoch(0), self.now) {
            assert_eq!(refusal, AppendError::NotReady);
            self.stalls += 1;
            self.submit();
            self.wait();
        }
    }

    /// Ends a turn of the loop without waiting.
    pub fn turn(&mut self) {
        if self.jobs_out > 0 {
            self.collect();
        }
        self.submit();
    }

    /// Waits until the flush policy is met for all that was appended.
    pub fn await_ack(&mut self) {
        self.submit();
        while self.log.ack_offset() < self.log.end_offset() {
            self.wait();
            self.submit();
        }
    }

    /// Waits until no job is left.
    pub fn settle(&mut self) {
        self.submit();
        while self.jobs_out > 0 {
            self.wait();
            self.submit();
        }
    }

    fn submit(&mut self) {
        self.now = Now::read();
        self.log.set_high_watermark(self.log.ack_offset());
        while let Some(job) = self.log.poll_job(self.now) {
            self.workers.submit((), job);
            self.jobs_out += 1;
        }
    }

    fn wait(&mut self) {
        self.workers.wait(None);
        self.collect();
    }

    fn collect(&mut self) {
        self.workers.drain(&mut self.finished);
        for finished in self.finished.drain(..) {
            if let Finished::Job((), done) = finished {
                self.jobs_out -= 1;
                self.log
                    .complete(done, self.now)
                    .expect("the disk is healthy");
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.settle();
    }
}
