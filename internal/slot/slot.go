// Package slot computes Redis Cluster hash slots, which go-redis does only internally.
package slot

import (
	"strings"
	"sync"
)

// Count is the number of slots in a cluster.
const Count = 16384

// crcOfByte is the table for CRC-16/XMODEM, the checksum that the cluster specification names.
var crcOfByte = func() (table [256]uint16) {
	for b := range table {
		crc := uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
		table[b] = crc
	}
	return table
}()

func extend(crc uint16, b byte) uint16 { return crc<<8 ^ crcOfByte[byte(crc>>8)^b] }

// Of returns the slot of key, which is that of its hash tag if it has one.
func Of(key string) uint16 {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		crc = extend(crc, key[i])
	}
	return crc % Count
}

// tags holds, for each slot, the first four-letter word in alphabetical order that falls in it.
var tags = sync.OnceValue(func() *[Count][4]byte {
	var table [Count][4]byte
	for n, missing := 0, Count; missing > 0; n++ {
		var crc uint16
		var word [4]byte
		for i, place := range [...]int{26 * 26 * 26, 26 * 26, 26, 1} {
			word[i] = 'a' + byte(n/place%26)
			crc = extend(crc, word[i])
		}
		if table[crc%Count][0] == 0 {
			table[crc%Count] = word
			missing--
		}
	}
	return &table
})

// Tagged returns key with a hash tag added that falls in slot s.
func Tagged(key string, s uint16) string { return key + "{" + string(tags()[s][:]) + "}" }
