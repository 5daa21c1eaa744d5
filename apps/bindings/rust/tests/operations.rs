//! Two endpoints on the link that the environment names. Tagwire's own tests run this under valgrind too.
use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{mpsc, Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};
use tagwire::{
    Access, Atomic, Endpoint, EndpointOptions, Level, Node, NodeOptions, Operation, Part, Peer, Status, Work,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn node() -> Node {
    Node::open(&NodeOptions::default()).unwrap()
}

fn pair() -> (Endpoint, Endpoint) {
    (node().endpoint(&Default::default()).unwrap(), node().endpoint(&Default::default()).unwrap())
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

struct Bell(Mutex<mpsc::Sender<()>>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.lock().unwrap().send(());
    }
}

fn bell() -> (Waker, mpsc::Receiver<()>) {
    let (sender, rings) = mpsc::channel();
    (Arc::new(Bell(Mutex::new(sender))).into(), rings)
}

/// It polls only when woken, so a lost wake-up fails the test.
fn block_on<F: Future>(future: F) -> F::Output {
    let ((waker, rings), mut future) = (bell(), Box::pin(future));
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        rings.recv_timeout(PATIENCE).unwrap();
    }
}

/// Polls it until it has stopped spinning, so that only the endpoint can wake it.
fn put_to_sleep<B: Send>(operation: &mut Operation<B>) -> mpsc::Receiver<()> {
    let (waker, rings) = bell();
    loop {
        assert!(Pin::new(&mut *operation).poll(&mut Context::from_waker(&waker)).is_pending());
        if rings.try_recv().is_err() {
            return rings;
        }
    }
}

#[test]
fn a_target_serves_one_operation_and_each_buffer_comes_back() {
    let (near, far) = pair();
    let data: Arc<[u8]> = pattern(200_000).into();
    let target = near.post(Work::expose(far.address(), data.clone())).unwrap();
    let tag = target.tag();
    let read = Work::read(near.address(), tag, Part(vec![0; 199_010], 10..199_010)).offset(1000).immediate(7);
    let (_, Part(got, _)) = block_on(far.post(read).unwrap()).unwrap();
    assert!(got[..10] == [0; 10] && got[10..] == data[1000..]);
    let (done, back) = target.wait().unwrap();
    assert_eq!((done.offset, done.length, done.immediate), (1000, 199_000, Some(7)));
    assert!(Arc::ptr_eq(&back, &data) && near.key_of(done.peer).unwrap() == far.key().unwrap());

    let again = far.post(Work::read(near.address(), tag, got)).unwrap().wait().unwrap_err();
    assert_eq!((again.error.status(), again.error.may_have_happened()), (Status::NoTarget, false));
    assert_eq!((again.buffer.len(), near.counters().unwrap()["targets_completed"]), (199_010, 1));
}

#[test]
fn a_region_takes_writes_and_atomics_until_it_is_cancelled() {
    let (near, far) = pair();
    let memory = node().allocate(4096).unwrap();
    let region = near.post(Work::open_region_mut(Peer::ANY, memory, Access::WRITE | Access::ATOMIC)).unwrap();
    far.post(Work::write(near.address(), region.tag(), 5u64.to_ne_bytes()).region().offset(8)).unwrap().wait().unwrap();
    for (change, old) in [(Atomic::Add(2), 5), (Atomic::CompareSwap { expected: 7, new: 9 }, 7)] {
        let (_, got) = far.post(Work::atomic(near.address(), region.tag(), change).offset(8)).unwrap().wait().unwrap();
        assert_eq!(u64::from_ne_bytes(got), old);
    }
    assert!(region.cancel());
    let ended = region.wait().unwrap_err();
    assert_eq!((ended.error.status(), &ended.buffer[8..16]), (Status::Revoked, &9u64.to_ne_bytes()[..]));
}

#[test]
fn failures_have_their_status_and_their_text() {
    let (near, far) = pair();
    let nonsense = Node::open(&NodeOptions { link: "nonsense".into(), ..Default::default() }).unwrap_err();
    assert!(nonsense.status() == Status::BadConfiguration && nonsense.to_string().contains("nonsense"));
    assert_eq!("a\0b".parse::<Peer>().unwrap_err().status(), Status::BadConfiguration);
    let port = near.address().to_string().rsplit(':').next().unwrap().parse().unwrap();
    let taken = node().endpoint(&EndpointOptions { port, ..Default::default() }).unwrap_err();
    assert_eq!(std::io::Error::from_raw_os_error(taken.raw_os_error().unwrap()).kind(), std::io::ErrorKind::AddrInUse);
    let refused = near.post(Work::send(far.address(), 1, "text").level(Level::Persistent)).unwrap_err();
    assert_eq!((refused.error.status(), refused.buffer), (Status::NotSupported, "text"));

    let mut receive = near.post(Work::receive(Peer::ANY, 1, [0])).unwrap();
    assert!(receive.wait_timeout(Duration::from_millis(5)).is_none());
    let stray = far.post(Work::send(near.address(), 1, [1]).target(&receive)).unwrap_err();
    assert_eq!(stray.error.status(), Status::InvalidArgument);
    far.post(Work::send(near.address(), 1, [2])).unwrap().wait().unwrap();
    assert_eq!(receive.wait_timeout(PATIENCE).unwrap().unwrap().1, [2]);

    let late = near.post(Work::expose(far.address(), "text").timeout(Duration::ZERO)).unwrap();
    assert_eq!(block_on(late).unwrap_err().error.status(), Status::Expired);
    let target = near.post(Work::expose(far.address(), "text")).unwrap();
    far.post(Work::finish(near.address(), target.tag(), 28)).unwrap().wait().unwrap();
    assert_eq!(target.wait().unwrap_err().error.completion().unwrap().code, 28);
}

#[test]
fn a_future_that_sleeps_is_woken_through_its_latest_waker() {
    let (near, far) = pair();
    let mut receive = near.post(Work::receive(Peer::ANY, 1, [0; 4])).unwrap();
    let (earlier, latest) = (put_to_sleep(&mut receive), put_to_sleep(&mut receive));
    far.post(Work::send(near.address(), 1, "ping")).unwrap().wait().unwrap();
    latest.recv_timeout(PATIENCE).unwrap();
    assert!(earlier.try_recv().is_err() && &block_on(receive).unwrap().1 == b"ping");

    let mut receive = near.post(Work::receive(Peer::ANY, 1, [0; 4])).unwrap();
    let rings = put_to_sleep(&mut receive);
    near.close();
    rings.recv_timeout(PATIENCE).unwrap();
    assert!(block_on(receive).is_err());
}

#[test]
fn threads_that_block_and_futures_share_an_endpoint() {
    let (near, far) = pair();
    let echo = |own: &Endpoint, other: &Endpoint, tag: u64, starts: bool| {
        let (own, other) = (own.clone(), other.address());
        thread::spawn(move || {
            for round in 0..100u8 {
                if u64::from(round) % 10 == tag {
                    thread::sleep(Duration::from_millis(2));
                }
                let receive = own.post(Work::receive(other, tag, [0])).unwrap();
                let first = starts.then(|| own.post(Work::send(other, tag, [round])).unwrap());
                assert_eq!(if tag % 2 == 0 { receive.wait() } else { block_on(receive) }.unwrap().1, [round]);
                first.unwrap_or_else(|| own.post(Work::send(other, tag, [round])).unwrap()).wait().unwrap();
            }
        })
    };
    let all: Vec<_> = (0..4).flat_map(|tag| [echo(&near, &far, tag, true), echo(&far, &near, tag, false)]).collect();
    for each in all {
        each.join().unwrap();
    }
}

/// A buffer that counts as alive until it is freed.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsMut<[u8]> for Counted {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(1, SeqCst);
    }
}

#[test]
fn dropping_an_operation_cancels_it() {
    let (near, far) = pair();
    let alive = Arc::new(AtomicUsize::new(1));
    let target = near.post(Work::expose(far.address(), Counted(vec![1], alive.clone()))).unwrap();
    let tag = target.tag();
    drop(target);
    let refused = far.post(Work::read(near.address(), tag, [0])).unwrap().wait().unwrap_err();
    assert_eq!(refused.error.status(), Status::NoTarget);
    let start = Instant::now();
    while alive.load(SeqCst) > 0 {
        assert!(start.elapsed() < PATIENCE);
        thread::yield_now();
    }
}

/// The Python test that starts the daemon runs this one, and kills the daemon when it is told to.
#[test]
#[ignore]
fn shared_memory_is_out_of_a_lost_daemons_reach() {
    let node = node();
    let (endpoint, mut memory) = (node.endpoint(&Default::default()).unwrap(), node.allocate(4096).unwrap());
    memory[9] = 1;
    let shared = memory.as_ptr();
    let region = endpoint.post(Work::open_region_mut(Peer::ANY, memory, Access::WRITE)).unwrap();
    println!("kill it");
    let lost = region.wait().unwrap_err();
    assert_eq!((lost.error.status(), lost.buffer[9]), (Status::DaemonLost, 1));
    assert_ne!(lost.buffer.as_ptr(), shared);
}

#[test]
fn operations_that_are_dropped_forgotten_or_cancelled_under_load_touch_no_freed_buffer() {
    let mut state = 1u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 33) % limit) as usize
    };
    let mut moved = 0;
    for round in 0..6 {
        let (near, far) = pair();
        let (to_near, to_far, alive) = (near.address(), far.address(), Arc::new(AtomicUsize::new(0)));
        far.post(Work::send(to_near, 0, "")).unwrap().wait().unwrap();
        let mut forgotten = 0;
        for tag in 1..20 {
            let size = [64, 5000, 60_000, 300_000][below(4)];
            let buffer = || {
                alive.fetch_add(1, SeqCst);
                Counted(vec![1; size], alive.clone())
            };
            let source = near.post(Work::expose(to_far, buffer())).unwrap();
            let sink = near.post(Work::expose_mut(to_far, buffer(), Access::WRITE)).unwrap();
            let mut all = vec![
                far.post(Work::read(to_near, source.tag(), buffer())).unwrap(),
                far.post(Work::write(to_near, sink.tag(), buffer())).unwrap(),
                near.post(Work::receive(to_far, tag, buffer())).unwrap(),
                far.post(Work::send(to_near, tag, buffer())).unwrap(),
                source,
                sink,
            ];
            far.flush();
            while !all.is_empty() {
                let mut operation = all.swap_remove(below(all.len() as u64));
                match below(4) {
                    0 if round % 2 == 1 => {
                        forgotten += 1;
                        std::mem::forget(operation);
                    }
                    1 => {
                        operation.cancel();
                        drop(operation.wait());
                    }
                    2 => drop(Pin::new(&mut operation).poll(&mut Context::from_waker(&bell().0))),
                    _ => drop(operation),
                }
            }
        }
        moved += near.counters().unwrap()["bytes_received"] + far.counters().unwrap()["bytes_received"];
        drop((near, far));
        // What was forgotten keeps its endpoint, and with it the buffers that no poll has freed since.
        assert!(if forgotten == 0 { alive.load(SeqCst) == 0 } else { alive.load(SeqCst) >= forgotten });
    }
    assert!(moved > 100_000, "only {moved} bytes have moved");
}
