//! What language_peer.c does. With `FUTURES` set, it awaits its operations on an executor that parks its thread.
use std::future::Future;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;
use tagwire::{Completion, EndpointOptions, Error, Node, NodeOptions, Operation, Peer, Work};

const DEPTH: usize = 4;
const BLOCK: usize = 1 << 20;

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn end<B: Send>(mut operation: Operation<B>, executor: &Option<Waker>) -> Result<(Completion, B), Error> {
    let mut context = match executor {
        Some(waker) => Context::from_waker(waker),
        None => return Ok(operation.wait()?),
    };
    loop {
        match std::pin::Pin::new(&mut operation).poll(&mut context) {
            Poll::Ready(outcome) => return Ok(outcome?),
            Poll::Pending => thread::park(),
        }
    }
}

/// Waits for the slot's operation, if it has one.
fn clear<B: Send>(slot: &mut Option<Operation<B>>, executor: &Option<Waker>) -> Result<Option<B>, Error> {
    slot.take().map(|operation| Ok(end(operation, executor)?.1)).transpose()
}

fn main() -> Result<(), Error> {
    let words: Vec<String> = std::env::args().collect();
    let (bulk, count, serves) = (words[1] == "bulk", words[2].parse::<usize>().unwrap(), words.len() < 4);
    let executor = &std::env::var_os("FUTURES").map(|_| Arc::new(Unpark(thread::current())).into());
    let link = NodeOptions { address: std::env::var("ADDRESS").unwrap_or_default(), ..Default::default() };
    let port = if serves { tagwire::DEFAULT_PORT } else { 0 };
    let endpoint = Node::open(&link)?.endpoint(&EndpointOptions { port, ..Default::default() })?;
    let mut peer = if serves { Peer::ANY } else { words[3].parse()? };
    let mut fresh = vec![vec![1; BLOCK]; DEPTH];
    println!("listening");

    let (mut ping, mut blocks, mut requests) = (None, [(); DEPTH].map(|()| None), [(); DEPTH].map(|()| None));
    let mut start = Instant::now();
    for number in 0..count {
        if number == count / 10 {
            start = Instant::now();
        }
        if bulk {
            let slot = number % DEPTH;
            let block = clear(&mut blocks[slot], executor)?.or_else(|| fresh.pop()).unwrap();
            blocks[slot] = Some(if serves {
                let (done, tag) = end(endpoint.post(Work::receive(peer, 1, [0; 8]))?, executor)?;
                endpoint.post(Work::read(done.peer, u64::from_ne_bytes(tag), block))?
            } else {
                let target = endpoint.post(Work::expose(peer, block))?;
                clear(&mut requests[slot], executor)?;
                requests[slot] = Some(endpoint.post(Work::send(peer, 1, target.tag().to_ne_bytes()).patient())?);
                target
            });
        } else {
            if serves {
                peer = end(endpoint.post(Work::receive(peer, 1, [0; 64]))?, executor)?.0.peer;
            }
            clear(&mut ping, executor)?;
            ping = Some(endpoint.post(Work::send(peer, 1, [1; 64]).patient())?);
            if !serves {
                end(endpoint.post(Work::receive(peer, 1, [0; 64]))?, executor)?;
            }
        }
    }
    clear(&mut ping, executor)?;
    for slot in &mut blocks {
        clear(slot, executor)?;
    }
    println!("{}", start.elapsed().as_secs_f64() / (count - count / 10) as f64);
    endpoint.close();
    Ok(())
}
