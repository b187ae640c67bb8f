//! A thread that owns a file, so that slow storage holds up nothing but that thread.

use std::io;

use tokio::sync::{mpsc, oneshot};

/// The most tasks that can wait. Later ones are refused.
const QUEUE: usize = 8192;

type Task<W> = Box<dyn FnOnce(&mut W) + Send>;

/// Runs tasks on a `W`, in their order, until this is dropped.
pub(crate) struct WriterThread<W>(mpsc::Sender<Task<W>>);

impl<W: Send + 'static> WriterThread<W> {
    pub(crate) fn spawn(name: &str, mut writer: W) -> io::Result<Self> {
        let (sender, mut tasks) = mpsc::channel::<Task<W>>(QUEUE);
        std::thread::Builder::new().name(name.into()).spawn(move || {
            while let Some(task) = tasks.blocking_recv() {
                task(&mut writer);
            }
        })?;
        Ok(Self(sender))
    }

    /// Queues a task without waiting. Returns false if the queue is full.
    pub(crate) fn try_run(&self, task: impl FnOnce(&mut W) + Send + 'static) -> bool {
        self.0.try_send(Box::new(task)).is_ok()
    }

    /// Runs `task` after the tasks queued before it, and returns its result. Returns `None` if the queue is
    /// full.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut W) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = oneshot::channel();
        // Skip the task if the caller has stopped waiting for the result.
        self.try_run(|writer| {
            if !sender.is_closed() {
                let _ = sender.send(task(writer));
            }
        });
        answer.await.ok()
    }
}
