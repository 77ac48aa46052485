// protocol/03-asks.md: the book, the rules that ignore an ask, and the digest.
// It lives for one test, so it has no quotas (rule 9) and forgets no key.

import { faultOf } from './asks.js'
import { offerIdOf } from './offers.js'
import { idOf, sha256 } from './records.js'

const beats = (one, other) => (one.ask.seq === other.ask.seq ? one.id > other.id : one.ask.seq > other.ask.seq)
const hasExpired = (ask, nowMs) => Date.parse(ask.expiresAt) <= nowMs

export const bucketOf = (digest, bucket) => Buffer.from(digest.subarray(8 * bucket, 8 * bucket + 8))

export class Book {
  #last = new Map()

  constructor(market, now = Date.now) {
    this.market = market
    this.now = now
  }

  /** Runs the validation list, and keeps the ask if it should. */
  judge(ask) {
    const fault = faultOf(ask, this.market)
    if (fault) return { verdict: 'reject', rule: fault }
    const offerId = offerIdOf(ask.offer)
    const key = `${ask.seller}\n${offerId}`
    const entry = { ask, id: idOf(ask), cursor: { bucket: sha256(key)[0], seller: ask.seller, offerId } }
    const rule = this.#place(key, entry)
    return { verdict: rule === 'accepted' ? 'accept' : 'ignore', rule, id: entry.id, offerId, ask }
  }

  #place(key, entry) {
    const last = this.#last.get(key)
    if (last && !beats(entry, last)) return entry.id === last.id ? 'duplicate' : 'stale'
    const expired = hasExpired(entry.ask, this.now())
    if (!expired && Date.parse(entry.ask.createdAt) > this.now() + 30_000) return 'early'
    this.#last.set(key, entry)
    return expired ? 'expired' : 'accepted'
  }

  /** The unexpired asks, withdrawals included. */
  entries() {
    return [...this.#last.values()].filter(({ ask }) => !hasExpired(ask, this.now()))
  }

  digest() {
    const digest = Buffer.alloc(2048)
    for (const { id, cursor } of this.entries()) {
      const fingerprint = Buffer.from(id.slice('sha256:'.length), 'hex').subarray(0, 8)
      fingerprint.forEach((byte, at) => (digest[8 * cursor.bucket + at] ^= byte))
    }
    return digest
  }
}
