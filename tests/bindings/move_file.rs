//! `move_file PATH` takes one file, and `move_file PATH HOST` offers it there.
use tagwire::{EndpointOptions, Node, Peer, Work};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<String> = std::env::args().collect();
    let node = Node::open(&Default::default())?;
    if let Some(host) = words.get(2) {
        let (endpoint, peer, data) = (node.endpoint(&Default::default())?, host.parse()?, std::fs::read(&words[1])?);
        let length = data.len() as u64;
        let target = endpoint.post(Work::expose(peer, data))?;
        let offer = Work::send(peer, 1, target.tag().to_ne_bytes()).immediate(length).target(&target);
        endpoint.post(offer)?.wait()?;
        target.wait()?;
    } else {
        let endpoint = node.endpoint(&EndpointOptions { port: tagwire::DEFAULT_PORT, ..Default::default() })?;
        println!("listening");
        let (offer, tag) = endpoint.post(Work::receive(Peer::ANY, 1, [0; 8]))?.wait()?;
        let room = vec![0; offer.immediate.ok_or("the offer has no length")? as usize];
        std::fs::write(&words[1], endpoint.post(Work::read(offer.peer, u64::from_ne_bytes(tag), room))?.wait()?.1)?;
    }
    Ok(())
}
