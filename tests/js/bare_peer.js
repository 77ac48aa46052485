// The baseline of sim/bench/spread.py in JavaScript. It is driven as sim/bench/bare_peer.py is.

import { createInterface } from 'node:readline'
import { multiaddr } from '@multiformats/multiaddr'
import { startHost } from './host.js'

// So that the centre of a star prunes none of its leaves, though all have one address.
const host = await startHost(undefined, { D: 64, Dlo: 64, Dhi: 64, scoreParams: { IPColocationFactorWeight: 0 } })
const { pubsub } = host.services
pubsub.addEventListener('message', () => console.log('heard'))
pubsub.subscribe('bench')
console.log(String(host.getMultiaddrs()[0]))

const commands = {
  // It takes five connections a second from one address.
  dial: (address) => host.dial(multiaddr(address)).then(() => new Promise((done) => setTimeout(done, 250))),
  publish: (size) => pubsub.publish('bench', new Uint8Array(Number(size)))
}

for await (const line of createInterface({ input: process.stdin })) {
  const [name, argument] = line.split(' ')
  const began = performance.now()
  await commands[name](argument)
  console.log((performance.now() - began) / 1000)
}
await host.stop()
