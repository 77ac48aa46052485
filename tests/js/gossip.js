// protocol/03-asks.md: the topic, and what becomes of a message on it.

import { decode } from '@msgpack/msgpack'

export const topicOf = (market) => `/gpumarket/asks/1.0.0/${market}`

function asksIn(data) {
  try {
    const asks = data.length <= 65_536 && decode(data)
    return Array.isArray(asks) && asks.length <= 256 ? asks : null
  } catch {
    return null
  }
}

/** The verdict on each ask, and gossipsub's `outcome` for the whole message. */
export function judgeMessage(data, book) {
  const verdicts = asksIn(data)?.map((ask) => book.judge(ask)) ?? [{ verdict: 'reject', rule: 'shape' }]
  if (verdicts.some(({ verdict }) => verdict === 'reject')) return { verdicts, outcome: 'reject' }
  const isNews = verdicts.some(({ rule }) => rule === 'accepted' || rule === 'early')
  return { verdicts, outcome: isNews ? 'accept' : 'ignore' }
}
