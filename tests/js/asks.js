// protocol/03-asks.md: writing an ask, and the rules that reject one.

import { encode } from '@msgpack/msgpack'
import { offerIdOf } from './offers.js'
import { instant, isInstant, isKey, isObject, isRecord, isText, isTextUpTo, keyOf, sign, signersOf } from './records.js'

const MINUTE_MS = 60_000

export function writeAsk({ secret, market, addrs, offer, free, lastSeq, nowMs }) {
  const ask = {
    openswarm: '0.1',
    type: 'gpumarket.ask',
    createdAt: instant(nowMs),
    market,
    seller: keyOf(secret),
    seq: Math.max(lastSeq + 1, nowMs),
    expiresAt: instant(nowMs + 3 * MINUTE_MS),
    addrs,
    hubs: [],
    offer,
    free
  }
  return sign(ask, secret)
}

const isCount = (value) => Number.isInteger(value) && value >= 0
const isListOf = (isItem, value) => Array.isArray(value) && value.length <= 16 && value.every(isItem)

const hasShape = (ask) =>
  isRecord(ask, 16) &&
  ask.type === 'gpumarket.ask' &&
  isText(ask.market) &&
  /^[a-z0-9][a-z0-9._-]{0,63}$/.test(ask.market) &&
  isKey(ask.seller) &&
  isCount(ask.seq) &&
  isInstant(ask.expiresAt) &&
  isListOf((addr) => isTextUpTo(256, addr), ask.addrs ?? []) &&
  isListOf(isKey, ask.hubs ?? []) &&
  isTextUpTo(8192, ask.offer) &&
  offerIdOf(ask.offer) !== null &&
  isObject(ask.free) &&
  [ask.free.cards, ask.free.vcpu, ask.free.ramMb].every(isCount)

/**
 * The first of rules 1 to 5 that applies, or null. The msgpack library causes three departures: the size is that
 * of the ask encoded again, map keys and UTF-8 are read leniently, and a key `__proto__` fails the whole message.
 */
export function faultOf(ask, market) {
  if (encode(ask, { maxDepth: 1024 }).length > 16_384) return 'size'
  if (!hasShape(ask)) return 'shape'
  const lifeMs = Date.parse(ask.expiresAt) - Date.parse(ask.createdAt)
  if (lifeMs <= 0 || lifeMs > 15 * MINUTE_MS) return 'life'
  if (!signersOf(ask).includes(ask.seller)) return 'signature'
  return ask.market === market ? null : 'market'
}
