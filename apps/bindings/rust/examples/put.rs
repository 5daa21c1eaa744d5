//! A storage put with no registration and no reply. Run `put server` and `put client` in one folder.
use std::time::Duration;
use tagwire::{Endpoint, EndpointOptions, Error, Node, NodeOptions, Peer, Work};

const PUT: u64 = 1;

fn open(address: &str, port: u16) -> Result<Endpoint, Error> {
    let link = NodeOptions { link: "memif:put.sock".into(), address: address.into(), ..Default::default() };
    Node::open(&link)?.endpoint(&EndpointOptions { port, ..Default::default() })
}

fn server() -> Result<(), Error> {
    let endpoint = open("127.0.0.1", tagwire::DEFAULT_PORT)?;
    // The request has the tag of the client's buffer, and its length.
    let (done, request) = endpoint.post(Work::receive(Peer::ANY, PUT, [0; 16]))?.wait()?;
    let [target, length] = [0, 8].map(|at| u64::from_ne_bytes(request[at..at + 8].try_into().unwrap()));

    // One operation moves the data and tells the client.
    let (_, data) = endpoint.post(Work::read(done.peer, target, vec![0; length as usize]))?.wait()?;
    println!("server got: {}", String::from_utf8_lossy(&data));
    Ok(())
}

fn client() -> Result<(), Error> {
    let endpoint = open("127.0.0.2", 0)?;
    let store = "127.0.0.1".parse()?;

    // Open the buffer to this server for one read, and name it in the request.
    let data = "hello, tagged RMA";
    let target = endpoint.post(Work::expose(store, data).timeout(Duration::from_secs(10)))?;
    let request = [target.tag(), data.len() as u64].map(u64::to_ne_bytes).concat();
    endpoint.post(Work::send(store, PUT, request).target(&target))?.wait()?;
    target.wait()?;
    println!("client: the server has it");
    Ok(())
}

fn main() -> Result<(), Error> {
    match std::env::args().nth(1).as_deref() {
        Some("server") => server(),
        _ => client(),
    }
}
