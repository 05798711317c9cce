//! The threads that share a window. The caller's thread is one of them.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::lane::Lane;
use super::window::Window;

/// Windows last a few milliseconds, and waking a sleeping core would cost a good share of that.
const SPIN: Duration = Duration::from_micros(300);

struct Shared {
    lanes: Vec<Mutex<Lane>>,
    /// Workers hold the read lock while they work, so taking the write lock waits for them.
    window: RwLock<Window>,
    windows_posted: AtomicU64,
    dismissed: AtomicBool,
}

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

fn spin_for<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = attempt();
        if found.is_some() || start.elapsed() > SPIN {
            return found;
        }
        thread::yield_now();
    }
}

impl Shared {
    fn lane(&self, number: usize) -> MutexGuard<'_, Lane> {
        self.lanes[number].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, number: usize) {
        let window = self.window.read().unwrap_or_else(PoisonError::into_inner);
        let mut lane = self.lane(number);
        window.work(|op| lane.run(op));
    }

    fn serve(&self, number: usize) {
        let mut seen: u64 = 0;
        while !self.dismissed.load(Ordering::Acquire) {
            match spin_for(|| Some(self.windows_posted.load(Ordering::Acquire)).filter(|&posted| posted != seen)) {
                Some(posted) => {
                    seen = posted;
                    self.work(number);
                }
                None => thread::park(),
            }
        }
    }

    fn window_alone(&self) -> RwLockWriteGuard<'_, Window> {
        spin_for(|| self.window.try_write().ok())
            .unwrap_or_else(|| self.window.write().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Pool {
    pub fn new(lanes: Vec<Lane>) -> std::io::Result<Self> {
        let lanes = lanes.into_iter().map(Mutex::new).collect();
        let shared = Shared {
            lanes,
            window: RwLock::default(),
            windows_posted: AtomicU64::new(0),
            dismissed: AtomicBool::new(false),
        };
        let mut pool = Self { shared: Arc::new(shared), workers: Vec::new() };
        for number in 1..pool.shared.lanes.len() {
            let shared = Arc::clone(&pool.shared);
            pool.workers.push(thread::Builder::new().spawn(move || shared.serve(number))?);
        }
        Ok(pool)
    }

    pub fn is_alone(&self) -> bool {
        self.workers.is_empty()
    }

    pub fn own_lane(&self) -> MutexGuard<'_, Lane> {
        self.shared.lane(0)
    }

    pub fn lanes(&self) -> impl Iterator<Item = MutexGuard<'_, Lane>> {
        (0..self.shared.lanes.len()).map(|number| self.shared.lane(number))
    }

    /// Returns once every chain has been run or has failed.
    pub fn run(&self, window: &mut Window) {
        std::mem::swap(window, &mut self.shared.window_alone());
        self.shared.windows_posted.fetch_add(1, Ordering::Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        self.shared.work(0);
        std::mem::swap(window, &mut self.shared.window_alone());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.dismissed.store(true, Ordering::Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            let _ = worker.join();
        }
    }
}
