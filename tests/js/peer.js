// The peer: `node peer.js MARKET SEED`. Each line of input is a JSON array of a command and its arguments,
// and gets one line of JSON in answer. It stops when its input ends.

import { createInterface } from 'node:readline'
import { encode } from '@msgpack/msgpack'
import { multiaddr } from '@multiformats/multiaddr'
import { writeAsk } from './asks.js'
import { Book } from './book.js'
import { judgeMessage, topicOf } from './gossip.js'
import { startHost } from './host.js'
import { keyOf, secretOf } from './records.js'
import { pull, serve, SYNC } from './sync.js'

const [market, seed] = process.argv.slice(2)
const secret = await secretOf(seed)
const host = await startHost(secret)
const { pubsub } = host.services
const addrs = host.getMultiaddrs().map(String)
const topic = topicOf(market)
const book = new Book(market)
const heard = []
let lastSeq = 0

pubsub.topicValidators.set(topic, (_, { data }) => {
  const { verdicts, outcome } = judgeMessage(data, book)
  heard.push(...verdicts)
  return outcome
})
await host.handle(SYNC, ({ stream }) => serve(stream, book))

const commands = {
  who: () => ({ key: keyOf(secret), addrs }),
  subscribe: () => pubsub.subscribe(topic),
  /** Those on the topic to whom it can publish. */
  subscribers: () => pubsub.getSubscribers(topic).map(String).filter((id) => pubsub.streamsOutbound.has(id)),
  heard: () => heard,
  pull: async (addr) => pull(await host.dialProtocol(multiaddr(addr), SYNC), book),
  keep: (ask) => book.judge(ask).rule,

  /** Signs an ask of its own, which it neither keeps nor publishes. */
  write(offer, free) {
    const ask = writeAsk({ secret, market, addrs, offer, free, lastSeq, nowMs: Date.now() })
    lastSeq = ask.seq
    return ask
  },

  async publish(asks, encoding) {
    await pubsub.publish(topic, encode(asks, encoding))
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line)
  console.log(JSON.stringify((await commands[name](...args)) ?? null))
}
await host.stop()
